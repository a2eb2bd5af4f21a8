"""The base of all forms, and the small ones of jobs and trials."""

from typing import Any

from django import forms

from trials.core.errors import InputError


class PlainForm(forms.Form):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.label_suffix = ""

    def checked(self) -> dict[str, Any]:
        """The cleaned data. Raises InputError, as the layers below do, so that a page has one kind of fault to show."""
        if not self.is_valid():
            raise InputError(
                "\n".join(f"{field.label}: {' '.join(map(str, field.errors))}" for field in self if field.errors)
            )
        return self.cleaned_data


class LimitsForm(PlainForm):
    concurrency = forms.IntegerField(label="Trials at once", required=False, min_value=1)
    max_cost_usd = forms.FloatField(
        label="Cost cap ($)", required=False, widget=forms.NumberInput({"placeholder": "no cap", "step": "any"})
    )

    def checked(self) -> dict[str, Any]:
        cleaned = super().checked()
        return cleaned | {"no_cost_cap": "max_cost_usd" in self.data and cleaned["max_cost_usd"] is None}


class ResumeForm(LimitsForm):
    # The page sends "false", and then "true" if its box is ticked. The last one counts.
    cancelled = forms.NullBooleanField(required=False, widget=forms.HiddenInput)
    as_locked = forms.BooleanField(required=False, widget=forms.HiddenInput)


class VoidForm(PlainForm):
    why = forms.CharField(label="Reason", max_length=2000, error_messages={"required": "Say why it should not count."})
