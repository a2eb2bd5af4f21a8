from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from django import forms
from django.core.files.uploadedfile import UploadedFile

from trials.core.errors import InputError
from trials.core.names import checked_name
from trials.datasets import additions, versions
from trials.datasets.git import Progress
from trials.models import Addition, Dataset
from trials.web.common.forms import PlainForm


class RewardKeyForm(PlainForm):
    reward_key = forms.CharField(
        label="Reward that counts",
        required=False,
        max_length=200,
        help_text="Left empty, it is the key “reward”, else reward.txt, else the lowest if all lie in 0 to 1. "
        "Verdicts already given stay as they are.",
    )


class DatasetForm(PlainForm):
    source = forms.CharField(
        label="Folder on the server, or git URL",
        required=False,
        max_length=2000,
        help_text="A git URL may end in #REF, #REF:FOLDER or #:FOLDER.",
        widget=forms.TextInput({"placeholder": "~/my-tasks"}),
    )
    archive = forms.FileField(label="Archive to upload", required=False, help_text="A zip or tar file of tasks.")
    name = forms.CharField(
        required=False, help_text="Optional. An existing dataset's name makes a new version of that dataset."
    )

    def start(self) -> Addition:
        source, archive, name = (self.checked()[field] for field in ("source", "archive", "name"))
        if bool(source) == bool(archive):
            raise InputError("Give one source: a folder, a git URL or an archive.")
        name = name and checked_name(name, "A dataset")
        if archive:
            return _start_upload(archive, name)
        versions.check_may_read(source)
        return additions.start(source, partial(versions.add, source, name, ""))


def _start_upload(archive: "UploadedFile[bytes]", name: str) -> Addition:
    scratch = TemporaryDirectory(prefix="evalsite-")
    path, uploaded_as = Path(scratch.name, "upload"), archive.name or "upload"
    try:
        with path.open("wb") as file:
            file.writelines(archive.chunks())
    except OSError as error:
        scratch.cleanup()
        raise InputError(f"The upload could not be stored: {error.strerror}.") from error

    def add(progress: Progress) -> versions.Added:
        with scratch:
            return versions.add(str(path), name, uploaded_as, progress)

    return additions.start(uploaded_as, add)


class SyncForm(PlainForm):
    ref = forms.CharField(
        label="Branch, tag or commit",
        required=False,
        max_length=250,
        widget=forms.TextInput({"placeholder": "the default branch", "spellcheck": "false"}),
    )

    def start(self, dataset: Dataset) -> Addition:
        ref = self.checked()["ref"] if "ref" in self.data else None
        return additions.start(versions.sync_source(dataset, ref), partial(versions.sync, dataset, ref))
