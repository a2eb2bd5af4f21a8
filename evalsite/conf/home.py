"""Opens the data folder, and checks the settings that the environment and the settings files give."""

import os
import secrets
import sys
from difflib import get_close_matches
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from filelock import FileLock
from platformdirs import user_data_path
from pydantic import ValidationError

from evalsite.conf import settings_file
from evalsite.conf.schema import FIELDS, PREFIX, Settings

# These are not settings. The scripts, the tests, the docs' CI example and an agent's container use them.
OTHER_VARIABLES = {
    *("EVALSITE_ENGINE_DIR", "EVALSITE_CHROMIUM", "EVALSITE_SERVER", "EVALSITE_PACKAGE", "EVALSITE_SUPERVISED"),
    *("EVALSITE_INSTRUCTION", "EVALSITE_INSTRUCTION_FILE", "EVALSITE_MODEL", "EVALSITE_AGENT_DIR"),
    *("EVALSITE_MCP_CONFIG", "EVALSITE_SKILLS_DIR"),
}


def open_home() -> tuple[Path, Settings]:
    """Make the data folder and read the settings. Real environment variables win over both files."""
    for name in os.environ:
        if name.upper().startswith(PREFIX):
            _check_name(name, None)
    sources = _load(Path(sys.prefix) / settings_file.NAME)
    home = _validate(sources).home or user_data_path("evalsite").resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"The data folder, EVALSITE_HOME, cannot be made: {error.strerror}.") from error
    settings = _validate(sources | _load(home / settings_file.NAME))
    if settings.home not in (None, home):
        raise ImproperlyConfigured(f"EVALSITE_HOME cannot be set in {home / settings_file.NAME}. Export it instead.")
    return home, settings


def _load(path: Path) -> dict[str, Path]:
    """Put a file's variables into the environment, where keys are looked for. Returns the source of each new one."""
    sources = {}
    for name, value in settings_file.read(path).items():
        if name.upper() in FIELDS or get_close_matches(name.upper().partition("_")[0], ["EVALSITE"], cutoff=0.85):
            _check_name(name, path)
        if name not in os.environ:
            sources[name] = path
        try:
            os.environ.setdefault(name, value)
        except UnicodeEncodeError:
            raise ImproperlyConfigured(f"{name} in {path} has a character that needs a UTF-8 locale.") from None
    return sources


def _check_name(name: str, file: Path | None) -> None:
    if name in FIELDS or name in OTHER_VARIABLES:
        return
    # The first word is left out of the comparison, because it would make all names look alike.
    by_ending = {setting.removeprefix(PREFIX): setting for setting in FIELDS}
    ending = name.upper() if name.upper() in by_ending else name.upper().partition("_")[2]
    if close := get_close_matches(ending, by_ending, n=1, cutoff=0.7):
        raise ImproperlyConfigured(f"{_located(name, file)} is not a setting. Did you mean {by_ending[close[0]]}?")
    if file:
        raise ImproperlyConfigured(f"{name} in {file} is not a setting. docs/settings.md lists them all.")
    # This is only a warning, because Kubernetes sets such variables for a service that is named evalsite.
    print(f"evalsite: {name} is not a setting, and has no effect.", file=sys.stderr)


def _validate(sources: dict[str, Path]) -> Settings:
    """Pydantic's own messages would show the values, and any value may be a key."""
    try:
        return Settings()
    except ValidationError as error:
        names = dict.fromkeys(str(problem["loc"][0]) for problem in error.errors())
    raise ImproperlyConfigured("\n".join(_what_it_takes(name, sources.get(name)) for name in names))


def _what_it_takes(name: str, file: Path | None) -> str:
    takes = str(FIELDS[name].title)
    if "number" in takes:
        takes += ", with no unit and no separator of thousands"
    return f"{_located(name, file)} must be {takes}."


def _located(name: str, file: Path | None) -> str:
    return f"{name} in {file}" if file else name


def generated_secret(path: Path) -> str:
    with FileLock(path.parent / "secrets.lock"):
        if not path.exists() or not path.read_text():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(40))
        return path.read_text().strip()
