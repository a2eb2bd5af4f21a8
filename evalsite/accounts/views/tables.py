from collections.abc import Callable
from typing import Any

import django_tables2 as tables
from django.contrib.auth.models import User
from django.utils import timezone
from django.utils.html import format_html

from evalsite.conf.roles import granted_to
from evalsite.models import ApiToken, SharedLeaderboard
from trials.web.common.base_tables import MINOR, MINOR_FIGURE, NAME, BaseTable
from trials.web.common.columns import ExportOnly, Shown, When


def _buttons(template: str, context: dict[str, str] | Callable[..., dict[str, Any]]) -> tables.TemplateColumn:
    return tables.TemplateColumn(
        template_name=f"accounts/{template}.html",
        extra_context=context,
        verbose_name="",
        orderable=False,
        exclude_from_export=True,
        attrs={"cell": {"class": "end"}},
    )


class UserTable(BaseTable):
    csv_name = "users"

    username = tables.Column("Name", attrs=NAME)
    role = tables.Column("Role", empty_values=(), order_by=("is_superuser", "is_staff"))
    state = tables.Column("State", empty_values=(), order_by="is_active", attrs=MINOR)
    last_login = When("Last login", attrs=MINOR_FIGURE)
    date_joined = ExportOnly()
    buttons = _buttons("user_buttons", lambda record: {"role": granted_to(record).label})

    def render_role(self, record: User) -> str:
        return granted_to(record).label

    def render_state(self, record: User) -> str:
        return "enabled" if record.is_active else "disabled"


class TokenTable(BaseTable):
    csv_name = "tokens"

    name = tables.Column("Name", attrs=NAME)
    user = tables.Column("User", order_by="user__username")
    role = tables.Column("Role")
    created_at = When("Made", attrs=MINOR_FIGURE)
    used_at = When("Last used", attrs=MINOR_FIGURE)
    expires_at = Shown(
        lambda moment: f"{moment:%Y-%m-%d}" if moment > timezone.now() else "expired", "Expires", attrs=MINOR_FIGURE
    )
    buttons = _buttons("revoke", {"route": "token-revoke"})

    class Meta:
        empty_text = "No tokens yet."

    def render_role(self, record: ApiToken) -> str:
        return record.role_now.label if record.user.is_active else "none: its user is disabled"


class ShareTable(BaseTable):
    csv_name = "shared-leaderboards"

    title = tables.Column("Leaderboard", attrs=NAME)
    link = tables.Column("Link", accessor="key", orderable=False, attrs=NAME)
    by = tables.Column("By", attrs=MINOR)
    created_at = When("Made", attrs=MINOR_FIGURE)
    buttons = _buttons("revoke", {"route": "share-revoke"})

    class Meta:
        empty_text = "Nothing is shared. To share a leaderboard, open it and choose Share."

    def render_link(self, record: SharedLeaderboard) -> str:
        return format_html('<a href="{0}">{0}</a>', self.request.build_absolute_uri(record.get_absolute_url()))


class ActivityTable(BaseTable):
    csv_name = "activity"

    at = When("When", attrs={"cell": {"class": "nowrap tick"}})
    by = tables.Column("Who")
    action = tables.Column("Did", attrs={"cell": {"class": "nowrap"}})
    subject = tables.Column("What", attrs=NAME, linkify=lambda record: record.address or None)
    detail = tables.Column("Detail", attrs={"cell": {"class": "name minor"}}, default="", orderable=False)
    via = tables.Column("Through", attrs=MINOR)

    class Meta:
        empty_text = "Nothing has been done that matches."
