"""A backup is one tar, read front to back: the manifest, each table, each stored file, and an end mark."""

from pydantic import BaseModel

FORMAT = 1
MANIFEST, END = "manifest.json", "end.json"
TABLES, FILES = "tables/", "files/"
TABLE_ENDING = ".jsonl.gz"  # The first line names the columns, and each further line is a row.


class Manifest(BaseModel):
    format: int
    evalsite: str
    created_at: str
    migrations: set[tuple[str, str]]  # The tables are as these migrations left them.


class Totals(BaseModel):
    """The end mark. A backup that was cut short lacks it."""

    rows: int = 0
    files: int = 0
