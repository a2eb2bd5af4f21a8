from typing import Any

from django import forms

from evalsite.conf.roles import GRANTABLE, Role
from trials.web.common.forms import PlainForm


def _role_field(highest: Role = Role.ADMIN) -> forms.TypedChoiceField:
    choices = [(name, name) for name, role in GRANTABLE.items() if role <= highest]
    return forms.TypedChoiceField(label="Role", choices=choices, coerce=GRANTABLE.__getitem__)


class RoleForm(PlainForm):
    role = _role_field()


class UserForm(PlainForm):
    name = forms.CharField(label="Name", widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "none"}))
    role = _role_field()


class TokenForm(PlainForm):
    name = forms.CharField(label="Name", widget=forms.TextInput({"placeholder": "nightly-ci", "autocomplete": "off"}))
    role = _role_field()
    days = forms.IntegerField(
        label="Expires after (days)", required=False, min_value=1, widget=forms.NumberInput({"placeholder": "never"})
    )

    def __init__(self, highest: Role, data: Any = None) -> None:
        super().__init__(data, initial={"role": min(highest, Role.OPERATOR).label})
        self.fields["role"] = _role_field(highest)


class ActivityFilterForm(PlainForm):
    by = forms.CharField(required=False)
    action = forms.CharField(required=False)
    q = forms.CharField(required=False)
