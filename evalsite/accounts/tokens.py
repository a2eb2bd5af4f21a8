"""API tokens. Each is shown once; only its digest is stored."""

import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils import timezone

from evalsite.conf.roles import Role, role_of
from evalsite.models import ApiToken
from trials.core.errors import InputError, check_count
from trials.core.names import checked_name
from trials.events import activity

MAX_DAYS = 3650
_PREFIX = "evs_"
_USE_NOTED_EVERY = timedelta(minutes=1)


def create(user: User, name: str, role: Role, days: int | None = None) -> str:
    name = checked_name(name, "A token")
    if role > role_of(user):
        raise InputError(
            f"{user} is disabled or has a lower role, and so cannot have a token of the role {role.label}."
        )
    if days is not None:
        check_count("A token's days", days, 1, MAX_DAYS)
    secret = _PREFIX + secrets.token_urlsafe(32)
    expires_at = timezone.now() + timedelta(days=days) if days else None
    columns = {"digest": digest(secret), "role": role, "expires_at": expires_at}
    token, is_new = ApiToken.objects.get_or_create(user=user, name=name, defaults=columns)
    if not is_new:
        raise InputError(f"{user} has a token named {name!r}. Revoke it, or choose another name.")
    activity.record("created", f"token {token}", role.label)
    return secret


def revoke(token: ApiToken) -> None:
    token.delete()
    activity.record("revoked", f"token {token}")


def presented(request: HttpRequest) -> ApiToken | None:
    """The request's token, if it is in force."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    now = timezone.now()
    in_force = ApiToken.objects.filter(user__is_active=True).exclude(expires_at__lte=now)
    token = in_force.select_related("user").filter(digest=digest(secret.strip())).first()
    # A client that polls would keep the database busy if every use were written down.
    if token and (token.used_at is None or now - token.used_at > _USE_NOTED_EVERY):
        ApiToken.objects.filter(pk=token.pk).update(used_at=now)
    return token


def digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so they need no slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()
