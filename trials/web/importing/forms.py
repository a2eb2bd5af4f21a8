from django import forms

from trials.core.errors import InputError
from trials.core.names import MAX_NAME_CHARS, checked_name
from trials.importing.staging.stager import Choices
from trials.models import Dataset, Entry


class ChoicesForm(forms.Form):
    dataset = forms.CharField(required=False, max_length=MAX_NAME_CHARS, widget=forms.TextInput({"list": "datasets"}))
    agent = forms.CharField(required=False, max_length=MAX_NAME_CHARS)
    model = forms.CharField(required=False, max_length=MAX_NAME_CHARS)

    def choices(self) -> Choices:
        if not self.is_valid():
            raise InputError(f"A dataset, agent or model needs a name of up to {MAX_NAME_CHARS} printable characters.")
        return Choices(**{name: checked_name(text, f"The {name}") for name, text in self.cleaned_data.items() if text})


class LenderForm(forms.Form):
    lender = forms.ModelChoiceField(Dataset.objects.all())


class RenameForm(forms.Form):
    rename = forms.ModelChoiceField(Entry.objects.all())
    label = forms.CharField(required=False)


class MergeForm(forms.Form):
    entries = forms.ModelMultipleChoiceField(Entry.objects.all())
    into = forms.ModelChoiceField(Entry.objects.all())
