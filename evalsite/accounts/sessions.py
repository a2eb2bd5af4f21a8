"""Django's session engine, on a table that says whose each session is, so that a user's sessions can be ended."""

from typing import Any

from django.contrib import auth
from django.contrib.auth.models import AnonymousUser, User
from django.contrib.sessions.backends import db
from django.http import HttpRequest

from evalsite.models import UserSession


class SessionStore(db.SessionStore):
    @classmethod
    def get_model_class(cls) -> type[UserSession]:
        return UserSession

    def create_model_instance(self, data: dict[str, Any]) -> Any:
        session: Any = super().create_model_instance(data)
        session.user_id = data.get(auth.SESSION_KEY)
        return session


def current_user(session_key: str | None) -> User | AnonymousUser:
    """Whom a new request with this session would be from."""
    request = HttpRequest()
    request.session = SessionStore(session_key)
    return auth.get_user(request)
