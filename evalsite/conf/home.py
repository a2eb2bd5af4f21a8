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
from evalsite.conf.configuration import FIELDS, Configuration
from evalsite.server import lifeline

_PREFIX = "EVALSITE_"
# These are no settings: the scripts, the tests, the docs' CI example and an agent's container use them.
OTHER_VARIABLES = {
    lifeline.VARIABLE,
    *("EVALSITE_ENGINE_DIR", "EVALSITE_CHROMIUM", "EVALSITE_SERVER", "EVALSITE_PACKAGE"),
    *("EVALSITE_INSTRUCTION", "EVALSITE_INSTRUCTION_FILE", "EVALSITE_MODEL", "EVALSITE_AGENT_DIR"),
    *("EVALSITE_MCP_CONFIG", "EVALSITE_SKILLS_DIR"),
}


def open_home() -> tuple[Path, Configuration]:
    """Make the data folder and read the settings. Real environment variables win over both files."""
    _check_environment()
    sources = _load(Path(sys.prefix) / settings_file.NAME)
    home = _checked(sources).home or user_data_path("evalsite").resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"The data folder, EVALSITE_HOME, cannot be made: {error.strerror}.") from error
    sources |= _load(home / settings_file.NAME)
    configuration = _checked(sources)
    if configuration.home not in (None, home):
        raise ImproperlyConfigured(f"EVALSITE_HOME cannot be set in {home / settings_file.NAME}. Export it instead.")
    return home, configuration


def _load(path: Path) -> dict[str, Path]:
    """Put a file's variables into the environment, where keys are looked for. Returns the source of each new one."""
    variables = settings_file.read(path)
    for name in variables:
        has_our_prefix = get_close_matches(name.upper().partition("_")[0], ["EVALSITE"], cutoff=0.85)
        if has_our_prefix and _is_unknown(name):
            raise _no_such_setting(name, f" in {path}")
    added = {name: value for name, value in variables.items() if name not in os.environ}
    for name, value in added.items():
        try:
            os.environ[name] = value
        except UnicodeEncodeError:
            problem = "has a character that this locale lacks. Use a UTF-8 locale"
            raise ImproperlyConfigured(f"{name} in {path} {problem}.") from None
    return dict.fromkeys(added, path)


def _check_environment() -> None:
    for name in os.environ:
        if name.upper().startswith(_PREFIX) and _is_unknown(name):
            if _meant(name):
                raise _no_such_setting(name, "")
            # It is not refused, because Kubernetes sets such variables for a service that is named evalsite.
            print(f"evalsite: {name} is not a setting, and has no effect.", file=sys.stderr)


def _is_unknown(name: str) -> bool:
    return name not in FIELDS and name not in OTHER_VARIABLES


def _meant(name: str) -> str | None:
    """The setting that this name looks like. The prefix is left out, as it would make all names look alike."""
    known = {setting.removeprefix(_PREFIX): setting for setting in FIELDS}
    close = get_close_matches(name.upper().partition("_")[2], known, n=1, cutoff=0.7)
    return known[close[0]] if close else None


def _no_such_setting(name: str, where: str) -> ImproperlyConfigured:
    advice = f"Did you mean {meant}?" if (meant := _meant(name)) else "docs/settings.md lists them all."
    return ImproperlyConfigured(f"{name}{where} is not a setting. {advice}")


def _checked(sources: dict[str, Path]) -> Configuration:
    try:
        return Configuration()
    except ValidationError as error:
        names = dict.fromkeys(str(problem["loc"][0]) for problem in error.errors())
        raise ImproperlyConfigured("\n".join(_what_it_takes(name, sources) for name in names)) from None


def _what_it_takes(name: str, sources: dict[str, Path]) -> str:
    takes = str(FIELDS[name].title)
    if "number" in takes:
        takes += ", with no unit and no separator of thousands"
    where = f" in {sources[name]}" if name in sources else ""
    return f"{name}{where} must be {takes}."


def generated_secret(path: Path) -> str:
    with FileLock(path.parent / "secrets.lock"):
        if not path.exists() or not path.read_text():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(40))
        return path.read_text().strip()
