"""Reads a Terminal-Bench 1 task: task.yaml, docker-compose.yaml, run-tests.sh, tests/ and perhaps a solution."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from trials.formats import folders
from trials.formats.tasks import compose_file, settings_files
from trials.formats.tasks.settings_files import Section, lower
from trials.formats.tasks.spec import AgentSpec, BrokenTask, EnvironmentSpec, Pause, Seconds, TaskSpec, VerifierSpec

FORMAT = "terminal-bench"
MARKER = "task.yaml"
TEST_SCRIPT = "run-tests.sh"
SCRIPT_SOLUTION, KEYSTROKE_SOLUTION = "solution.sh", "solution.yaml"
_BUILD_TIMEOUT_SEC = 3600  # The format sets no limit for a build.


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


class _Config(Section):
    instruction: Annotated[str, AfterValidator(_not_blank)]
    parser_name: Annotated[
        Literal["pytest", "swebench", "sweperf", "mlebench", "swelancer"], BeforeValidator(lower)
    ] = "pytest"
    max_agent_timeout_sec: Seconds = 360
    max_test_timeout_sec: Seconds = 60
    run_tests_in_same_shell: bool = False


class Keystrokes(Section):
    """An item of solution.yaml."""

    command: str  # It is text to type, or the name of a key.
    append_enter: bool = True
    block: bool = False
    min_timeout_sec: Pause = 0
    max_timeout_sec: Annotated[float, Field(gt=0, allow_inf_nan=True)] = 180


def read(root: Path, folder_name: str) -> TaskSpec:
    fields = settings_files.read_yaml(root, MARKER)
    if isinstance(fields, dict):
        fields = {key: value for key, value in fields.items() if value is not None}
    config = settings_files.checked(_Config, fields, MARKER)
    folders.check_script(root, TEST_SCRIPT)
    tests = ["tests"] if folders.inside(root, "tests").is_dir() else []
    solution = _solution(root)
    spec = TaskSpec(
        format=FORMAT,
        name=folder_name,
        instruction=config.instruction.replace("\0", ""),
        **settings_files.labels(fields),
        environment=_environment(root),
        agent=AgentSpec(timeout_sec=config.max_agent_timeout_sec),
        verifier=VerifierSpec(
            timeout_sec=config.max_test_timeout_sec,
            user="" if config.run_tests_in_same_shell else "0",
            tests=tests,
            tests_digest=folders.digest_of_all(root, [TEST_SCRIPT, *tests]),
            parser=config.parser_name,
            in_agents_shell=config.run_tests_in_same_shell,
        ),
        has_solution=bool(solution),
        solution=solution,
    )
    return compose_file.with_trust_needs(spec, root)


def read_keystrokes(root: Path) -> list[Keystrokes]:
    items = settings_files.read_yaml(root, KEYSTROKE_SOLUTION)
    return settings_files.checked(list[Keystrokes], items, KEYSTROKE_SOLUTION)


def _solution(root: Path) -> str:
    if folders.inside(root, SCRIPT_SOLUTION).is_file():
        folders.check_script(root, SCRIPT_SOLUTION)
        return SCRIPT_SOLUTION
    has_keystrokes = folders.inside(root, KEYSTROKE_SOLUTION).is_file() and read_keystrokes(root)
    return KEYSTROKE_SOLUTION if has_keystrokes else ""


def _environment(root: Path) -> EnvironmentSpec:
    compose = compose_file.read(root, compose_file.find(root, "") or compose_file.FILE_NAMES[0])
    for name, service in compose.services.items():
        if compose_file.CLIENT_NAME in str(service.get("container_name")):
            spec = EnvironmentSpec(context_digest=folders.digest(root), build_timeout_sec=_BUILD_TIMEOUT_SEC)
            return compose_file.apply_to(spec, compose, name, FORMAT)
    raise BrokenTask(compose.file, f"has no service with container_name: ${{{compose_file.CLIENT_NAME}}}")
