"""Links that log someone in with no password. Logs and browser histories keep them, so each works only once."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.utils import timezone

from evalsite.accounts.tokens import digest
from evalsite.models import LoginLink

LIFETIME = timedelta(hours=1)
_ADDRESS_FILE = "address"


def note_address(address: str) -> None:
    """The server may have chosen its own port, which a later command could not know."""
    (settings.HOME / _ADDRESS_FILE).write_text(address)


def new_link(user: User) -> str:
    noted = settings.HOME / _ADDRESS_FILE
    address = settings.PUBLIC_URL or (noted.read_text() if noted.exists() else "http://127.0.0.1:8000")
    return f"{address}/?token={new_token(user)}"


def new_token(user: User) -> str:
    token, now = secrets.token_urlsafe(32), timezone.now()
    LoginLink.objects.filter(expires_at__lte=now).delete()
    LoginLink.objects.create(user=user, digest=digest(token), expires_at=now + LIFETIME)
    return token


def use(token: str) -> User | None:
    """The user whom the token logs in, if it is still good."""
    in_force = LoginLink.objects.filter(expires_at__gt=timezone.now(), user__is_active=True)
    link = in_force.select_related("user").filter(digest=digest(token)).first()
    # Of two requests at once, only one deletes the row.
    return link.user if link and link.delete()[0] else None
