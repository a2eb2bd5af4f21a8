"""Has Compose resolve a task's file, and refuses what the result asks of this machine without trust."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import yaml

from trials.core.faults.fault_patterns import last_lines
from trials.core.outcomes import Reason
from trials.formats import folders
from trials.formats.tasks import compose_file, compose_trust, harbor_task
from trials.formats.tasks.spec import ComposeSpec, trust_refusal
from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, Fault, OutOfTime
from trials.runner.docker import programs
from trials.runner.output import Excerpt

_RESOLVE_TIMEOUT_SEC = 120
_PLAIN_NAME = re.compile(r"(?!COMPOSE_|DOCKER_)[A-Za-z_]\w*", re.ASCII)


def resolve(work: Assignment, spec: ComposeSpec, project: str) -> dict[str, Any]:
    """The file as `compose config` prints it. Each $ in it is doubled, so Compose can read it again unchanged."""
    root, folder = work.task_folder.resolve(), posixpath.dirname(spec.file)
    with TemporaryDirectory() as scratch, TemporaryFile() as printed:
        base, variables = Path(scratch, "base.json"), Path(scratch, "variables")
        base.write_text(json.dumps({"services": (implicit := _implicit_services(work, spec))}))
        # In the program's own environment, a task's LD_PRELOAD or PATH would run its code on this machine.
        compose = compose_file.read(root, spec.file)
        defaults = _dotenv(compose.defaults(work.task.format))
        variables.write_text(f"{defaults}\n{compose.dotenv}{_dotenv(_variables(work, root / folder))}")
        files = [*["-f", base] * bool(implicit), "-f", root / spec.file]
        arguments = ["--project-directory", root / folder, "--env-file", variables, *files]
        env = {**work.allowed_variables, **programs.own_variables()}
        call(work, project, [*map(str, arguments), "config"], env, Deadline(_RESOLVE_TIMEOUT_SEC), result=printed)
        printed.seek(0)
        document: dict[str, Any] = yaml.load(printed, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
    needs = compose_trust.needs(document, root, folder, resolved=True)
    if needs and not work.trusted:
        raise Fault(Reason.ENVIRONMENT_FAILED, trust_refusal(needs))
    if work.task.restricts_network and (escapes := compose_trust.against_a_policy(needs)):
        raise Fault(Reason.ENVIRONMENT_FAILED, f"Its network policy cannot be enforced together with {escapes[0]}.")
    return document


def call(
    work: Assignment,
    project: str,
    arguments: Sequence[str],
    env: Mapping[str, str],
    deadline: Deadline,
    given: bytes = b"",
    result: IO[bytes] | None = None,
    diagnose: Callable[[], str] = str,
) -> None:
    if (program := programs.compose()) is None:
        evidence = f"The task needs Docker Compose, which this worker lacks. {programs.HOW_TO_GET_COMPOSE}"
        raise Fault(Reason.ENVIRONMENT_FAILED, evidence)
    output = Excerpt(0, 4_000)

    def show(data: bytes) -> None:
        output.add(data)
        work.recorder.write(data)

    try:
        command = [*program, "--ansi", "never", "-p", project, *arguments]
        if not (code := programs.run(command, env, work.stop, deadline, show, given, result)):
            return
        ending = f"Compose exited with {code}."
    except OutOfTime:
        ending = f"Compose did not end within {deadline.seconds:g} s."
    raise Fault(Reason.ENVIRONMENT_FAILED, f"{ending}\n{last_lines(output.text())}\n{diagnose()}".strip())


def _implicit_services(work: Assignment, spec: ComposeSpec) -> dict[str, Any]:
    """What the task's file is laid over: in Harbor, a service that sleeps."""
    builds = {
        name: service.get("build") for name, service in compose_file.read(work.task_folder, spec.file).services.items()
    }
    # Compose 1 has no default for a build's context.
    defaults = {name: {"build": {"context": "."}} for name, build in builds.items() if isinstance(build, dict)}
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
    """Within single quotes all is literal, but they cannot hold one of their own kind."""
    return "".join(
        f"\n{name}=" + (json.dumps(value, ensure_ascii=False) if re.search(r"['\\]", value) else f"'{value}'")
        for name, value in variables.items()
    )
