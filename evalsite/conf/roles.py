"""The roles. They are kept in the two flags that Django's user has: `is_staff` and `is_superuser`."""

from django.contrib.auth.models import AbstractBaseUser, AnonymousUser, User
from django.db import models


class Role(models.IntegerChoices):
    """Each may do all that the one before it may."""

    STRANGER = 0, "stranger"
    VIEWER = 1, "viewer"
    OPERATOR = 2, "operator"
    ADMIN = 3, "admin"


GRANTABLE = {role.label: role for role in (Role.VIEWER, Role.OPERATOR, Role.ADMIN)}


def role_of(user: AbstractBaseUser | AnonymousUser) -> Role:
    return granted_to(user) if isinstance(user, User) and user.is_active else Role.STRANGER


def granted_to(user: User) -> Role:
    """The role that an account has whenever it is enabled."""
    return Role.ADMIN if user.is_superuser else Role.OPERATOR if user.is_staff else Role.VIEWER


def grant(user: User, role: Role) -> None:
    user.is_staff, user.is_superuser = role >= Role.OPERATOR, role >= Role.ADMIN
