"""Revokes the links to shared leaderboards, also when what they show is deleted."""

from typing import TYPE_CHECKING, Any

from django.http import QueryDict

from evalsite.models import SharedLeaderboard
from trials.core.errors import InputError
from trials.events import activity

if TYPE_CHECKING:
    from leaderboards.views.forms import Query


def query_of(share: SharedLeaderboard) -> "Query | None":
    """None if its job or dataset was deleted."""
    from leaderboards.views.forms import Query  # This import is late, because few commands need the statistics.

    try:
        return Query(QueryDict(share.query))
    except InputError:
        return None


def revoke(share: SharedLeaderboard, why: str = "") -> None:
    share.delete()
    activity.record("revoked", f"link to the leaderboard {share}", why)


def revoke_dead(**signal: Any) -> None:
    for share in SharedLeaderboard.objects.all():
        if query_of(share) is None:
            revoke(share, "What it showed was deleted.")
