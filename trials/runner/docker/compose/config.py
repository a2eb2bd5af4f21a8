"""Has Compose resolve a task's file, and refuses what the result asks of this machine without trust."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import yaml

from trials.core.faults.fault_patterns import last_lines
from trials.formats import folders
from trials.formats.tasks import compose_file, compose_trust, harbor_task
from trials.formats.tasks.spec import ComposeSpec, trust_refusal
from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, ProviderError
from trials.runner.docker import programs

_RESOLVE_TIMEOUT_SEC = 120
_PLAIN_NAME = re.compile(r"(?!COMPOSE_|DOCKER_)[A-Za-z_]\w*", re.ASCII)


def resolve(work: Assignment, spec: ComposeSpec, project: str) -> dict[str, Any]:
    """Give the file as `compose config` prints it. Each $ in it is doubled, so Compose can read it again unchanged."""
    root, folder = work.task_folder.resolve(), posixpath.dirname(spec.file)
    with TemporaryDirectory() as scratch, TemporaryFile() as printed:
        base, variables = Path(scratch, "base.json"), Path(scratch, "variables")
        base.write_text(json.dumps({"services": (implicit := _implicit_services(work, spec))}))
        # The task's variables go into a file. In Compose's environment, its LD_PRELOAD would run code on this machine.
        compose = compose_file.read(root, spec.file)
        defaults = _dotenv(compose.defaults(work.task.format))
        variables.write_text(f"{defaults}\n{compose.dotenv}{_dotenv(_variables(work, root / folder))}")
        files = [base, root / spec.file] if implicit else [root / spec.file]
        arguments = [f"--project-directory={root / folder}", f"--env-file={variables}", *(f"--file={f}" for f in files)]
        env = {**work.allowed_variables, **programs.own_variables()}
        if failure := call(work, project, [*arguments, "config"], env, Deadline(_RESOLVE_TIMEOUT_SEC), stdout=printed):
            raise ProviderError(failure)
        printed.seek(0)
        document: dict[str, Any] = yaml.load(printed, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
    needs = compose_trust.needs(document, root, folder, resolved=True)
    if needs and not work.trusted:
        raise ProviderError(trust_refusal(needs))
    if work.task.restricts_network and (escapes := compose_trust.against_a_policy(needs)):
        raise ProviderError(f"Its network policy cannot be enforced together with {escapes[0]}.")
    return document


def call(
    work: Assignment, project: str, arguments: Sequence[str], env: Mapping[str, str], deadline: Deadline, **files: Any
) -> str:
    """Run Compose, with `files` as for `programs.run`. Returns the evidence if it fails."""
    if (program := programs.compose()) is None:
        raise ProviderError(f"The task needs Docker Compose, which this worker lacks. {programs.HOW_TO_GET_COMPOSE}")
    code, output = programs.run([*program, "--ansi", "never", "-p", project, *arguments], env, work, deadline, **files)
    ending = f"did not end within {deadline.seconds:g} s" if code is None else f"exited with {code}"
    return "" if code == 0 else f"Compose {ending}.\n{last_lines(output)}".strip()


def _implicit_services(work: Assignment, spec: ComposeSpec) -> dict[str, Any]:
    """Give the defaults that the task's file is merged into. For Harbor they include a main service that sleeps."""
    services = compose_file.read(work.task_folder, spec.file).services
    # Compose 1 has no default for a build's context.
    defaults = {name: {"build": {"context": "."}} for name in services if isinstance(services[name].get("build"), dict)}
    return defaults | (_harbors_main(work, spec) if work.task.format == harbor_task.FORMAT else {})


def _harbors_main(work: Assignment, spec: ComposeSpec) -> dict[str, Any]:
    environment, main = work.task.environment, {"command": ["sh", "-c", "exec sleep infinity"]}
    if environment.image:
        return {spec.service: {**main, "image": "${PREBUILT_IMAGE_NAME}"}}
    if folders.inside(work.task_folder, f"{environment.context}/Dockerfile").is_file():
        return {spec.service: {**main, "build": {"context": "${CONTEXT_DIR}"}}}
    return {spec.service: main}


def _variables(work: Assignment, folder: Path) -> dict[str, str]:
    environment, limits = work.task.environment, work.limits
    known = {
        "CONTEXT_DIR": str(folder),
        "PREBUILT_IMAGE_NAME": environment.image,
        "CPUS": limits.cpus and f"{limits.cpus:g}",
        "MEMORY": limits.memory_mb and f"{limits.memory_mb}M",
    }
    variables = work.task_env(environment.env)
    own = {name: value for name, value in variables.items() if _PLAIN_NAME.fullmatch(name)}
    return own | {name: str(value) for name, value in known.items() if value} | compose_file.VARIABLES[work.task.format]


def _dotenv(variables: Mapping[str, str]) -> str:
    """Single quotes keep a value literal, but cannot hold a single quote or a backslash."""
    return "".join(
        f"\n{name}=" + (json.dumps(value, ensure_ascii=False) if re.search(r"['\\]", value) else f"'{value}'")
        for name, value in variables.items()
    )
