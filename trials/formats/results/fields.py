"""The value types that result files share, and a plain message when a file does not fit."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from trials.formats.results.files import Folder, Unreadable, read_object
from trials.formats.results.notes import Notes


def in_utc(time: datetime) -> datetime:
    if not 1970 <= time.year < 9999:
        raise ValueError("the year is out of range")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


Time = Annotated[datetime, AfterValidator(in_utc)]
Count = Annotated[int, Field(ge=0, lt=10**13)]
Amount = Annotated[float, Field(ge=0, lt=10**13, allow_inf_nan=False)]
# Python writes a figure that it could not compute as NaN. It is unknown, and no reason to lose a verdict.
_BLANK = BeforeValidator(lambda value: None if isinstance(value, float) and not math.isfinite(value) else value)
Tokens = Annotated[Count | None, _BLANK]
Cost = Annotated[Amount | None, _BLANK]
Name = Annotated[str, Field(min_length=1, max_length=300)]


class Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=(), defer_build=True)


SomeRecord = TypeVar("SomeRecord", bound=Record)


def parse(shape: type[SomeRecord], document: Any, path: Path, where: str = "") -> SomeRecord:
    try:
        return shape.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise Unreadable(path, ": ".join(filter(None, [where, field, first["msg"]]))) from error


def read_optional(
    shape: type[SomeRecord], folder: Folder, name: str, notes: Notes
) -> tuple[SomeRecord, dict[str, Any]]:
    """A file as a record and as it was written. If it is absent or unreadable, the record has only its defaults."""
    with notes.reading():
        if path := folder.file(name):
            document = read_object(path)
            return parse(shape, document, path), document
    return shape(), {}
