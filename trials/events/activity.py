"""Who is acting, and the log of what they do.

A request or a command names its actor once. The functions that change things call `record`, so the browser, the API
and the command line all leave the same entry. What a worker does by itself has no actor, and leaves none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from trials.core.errors import NotAllowed
from trials.models import Activity, Dataset, Job, Trial


@dataclass(frozen=True)
class Actor:
    name: str
    via: str
    is_admin: bool


_actor: ContextVar[Actor | None] = ContextVar("actor", default=None)


@contextmanager
def acting(actor: Actor | None) -> Iterator[None]:
    # Not `reset`: under ASGI the block may end in a copy of the context that it began in.
    before = _actor.get()
    _actor.set(actor)
    try:
        yield
    finally:
        _actor.set(before)


def identify(actor: Actor) -> None:
    """Name the actor for the rest of the `acting` block."""
    _actor.set(actor)


def require_admin(doing: str) -> None:
    """For what depends on more than the route, such as a path in a form that also takes uploads."""
    if (actor := _actor.get()) and not actor.is_admin:
        raise NotAllowed(f"Only an admin may {doing}.")


def record(action: str, subject: Job | Trial | Dataset | str, detail: str = "") -> None:
    if actor := _actor.get():
        Activity.objects.create(
            by=actor.name,
            via=actor.via,
            action=action,
            subject=_in_words(subject),
            detail=detail,
            **({} if isinstance(subject, str) else {"route": subject._meta.model_name, "subject_id": subject.pk}),
        )


def _in_words(subject: Job | Trial | Dataset | str) -> str:
    if isinstance(subject, Trial):
        return f"trial {subject.pk} ({subject}) of job {subject.job}"
    return subject if isinstance(subject, str) else f"{subject._meta.verbose_name} {subject}"
