"""Reads a Harbor task: a folder with task.toml, instruction.md, environment/, tests/ and perhaps solution/."""

import re
from itertools import dropwhile
from pathlib import Path

from trials.formats import folders
from trials.formats.tasks import compose_file, harbor_config, settings_files
from trials.formats.tasks.spec import (
    MAIN_SERVICE,
    AgentSpec,
    BrokenTask,
    EnvironmentSpec,
    Network,
    StepSpec,
    TaskSpec,
    VerifierSpec,
)

FORMAT = "harbor"
MARKER = "task.toml"
_CANARY = re.compile(r"(<!--.*canary.*-->|#.*canary.*)?", re.IGNORECASE)
_NO_STEP = harbor_config.Step(name="-")


def read(root: Path, folder_name: str) -> TaskSpec:
    config = settings_files.checked(harbor_config.Config, settings_files.read_toml(root, MARKER), MARKER)
    reader = _Reader(root, config)
    steps = [reader.step(step) for step in config.steps]
    solution = "" if steps else reader.solution("")
    spec = TaskSpec(
        format=FORMAT,
        name=config.task.name or folder_name,
        instruction="\n\n".join(f"# {step.name}\n\n{step.instruction.strip()}" for step in steps)
        or _instruction(root, "instruction.md"),
        **settings_files.labels(config.metadata),
        environment=reader.environment(config.environment, "environment"),
        agent=reader.agent(_NO_STEP),
        verifier=steps[-1].verifier if steps else reader.verifier(_NO_STEP, ["tests"]),
        steps=steps,
        reward_strategy=config.multi_step_reward_strategy,
        has_solution=all(step.solution for step in steps) if steps else bool(solution),
        solution=solution,
        solution_env=config.solution.env,
        mcp_servers=config.environment.mcp_servers,
        skills_dir=config.environment.skills_dir,
        unsupported=[*reader.unsupported, *_unsupported_seed(root, steps)],
    )
    _check_services(spec, root)
    return compose_file.with_trust_needs(spec, root)


class _Reader:
    def __init__(self, root: Path, config: harbor_config.Config) -> None:
        self._root, self._config = root, config
        verifiers = [config.verifier, *(step.verifier for step in config.steps)]
        places = [config.environment, *(verifier.environment for verifier in verifiers if verifier.environment)]
        self.unsupported = sorted({f"{place.os.capitalize()} containers" for place in places if place.os != "linux"})
        if any(place.tpu is not None for place in places):
            self.unsupported.append("a TPU")

    def step(self, step: harbor_config.Step) -> StepSpec:
        folder = f"steps/{step.name}"
        return StepSpec(
            name=step.name,
            instruction=_instruction(self._root, f"{folder}/instruction.md"),
            agent=self.agent(step),
            verifier=self.verifier(step, ["tests", f"{folder}/tests"]),
            solution=self.solution(f"{folder}/") or self.solution(""),
            workdir=f"{folder}/workdir" if folders.inside(self._root, f"{folder}/workdir").is_dir() else "",
            healthcheck=step.healthcheck and step.healthcheck.model_dump(),
            min_reward=step.min_reward,
        )

    def solution(self, prefix: str) -> str:
        script = f"{prefix}solution/solve.sh"
        if not self._has(script):
            return ""
        self._check_script(script)
        return script

    def agent(self, step: harbor_config.Step) -> AgentSpec:
        own, task = step.agent, self._config.agent
        return AgentSpec(
            timeout_sec=own.timeout_sec or task.timeout_sec,
            user=own.user or task.user,
            network=own.network or task.network,
        )

    def verifier(self, step: harbor_config.Step, test_folders: list[str]) -> VerifierSpec:
        own, task = step.verifier, self._config.verifier
        tests = [folder for folder in test_folders if folders.inside(self._root, folder).is_dir()]
        digest, environment = folders.digest_of_all(self._root, tests), None
        if (own.mode or task.mode) == "separate":
            section = own.environment or task.environment or self._config.environment
            if environment := self._image_with_tests(section, list(zip(test_folders, [task, own], strict=False))):
                tests = []
            else:
                agents_image = {"docker_image": self._config.environment.docker_image}
                environment = self.environment(section.model_copy(update=agents_image), "environment")
        if tests or not environment or environment.context == "environment":
            scripts = [f"{folder}/test.sh" for folder in reversed(test_folders)]
            self._check_script(next(filter(self._has, scripts), scripts[0]))
        # In Harbor, a step that names no timeout gets the default, even where its task names a shorter one.
        named = own if "timeout_sec" in own.model_fields_set else task if step is _NO_STEP else None
        return VerifierSpec(
            timeout_sec=named.timeout_sec if named else max(own.timeout_sec, task.timeout_sec),
            user=own.user or task.user,
            env=task.env | own.env,
            network=own.network or task.network,
            tests=tests,
            tests_digest=digest,
            environment=environment,
            collect=[*task.collect, *own.collect],
            artifacts=[*self._config.artifacts, *step.artifacts],
        )

    def _image_with_tests(
        self, section: harbor_config.Environment, levels: list[tuple[str, harbor_config.Verifier]]
    ) -> EnvironmentSpec | None:
        """A separate verifier's own image, which already holds /tests. A step's image comes before its task's."""
        for folder, verifier in reversed(levels):
            image = verifier.environment.docker_image if verifier.environment else ""
            if image or self._has(f"{folder}/Dockerfile") or compose_file.find(self._root, folder):
                found = self.environment(section.model_copy(update={"docker_image": image}), folder)
                return found.model_copy(update={"copy_context": False})
        return None

    def environment(self, section: harbor_config.Environment, folder: str) -> EnvironmentSpec:
        context, has_dockerfile = folders.inside(self._root, folder), self._has(f"{folder}/Dockerfile")
        folders.inside(self._root, f"{folder}/.dockerignore")  # The docker command would follow a link out of the task.
        compose = compose_file.find(self._root, folder)
        if not (has_dockerfile or section.docker_image or compose or self.unsupported):
            raise BrokenTask(f"{folder}/Dockerfile", f"is missing, and {MARKER} names no docker_image")
        spec = EnvironmentSpec(
            image=section.docker_image,
            context=folder,
            context_digest=folders.digest_of_all(self._root, [folder]),
            copy_context=not has_dockerfile and not compose and context.is_dir() and any(context.iterdir()),
            build_timeout_sec=section.build_timeout_sec,
            cpus=section.cpus,
            memory_mb=section.memory_mb or section.memory,
            storage_mb=section.storage_mb or section.storage,
            gpus=section.gpus,
            workdir=section.workdir,
            env=section.env,
            network=section.network or Network(mode="public" if section.allow_internet else "no-network"),
            healthcheck=section.healthcheck and section.healthcheck.model_dump(),
        )
        if not compose:
            return spec
        return compose_file.apply_to(spec, compose_file.read(self._root, compose), MAIN_SERVICE, FORMAT)

    def _has(self, file: str) -> bool:
        return folders.inside(self._root, file).is_file()

    def _check_script(self, file: str) -> None:
        if not self.unsupported:
            folders.check_script(self._root, file)


def _unsupported_seed(root: Path, steps: list[StepSpec]) -> list[str]:
    """Harbor starts the agent's session from this earlier conversation. Without it the task is a different one."""
    file = f"steps/{steps[0].name}/trajectory.json" if steps else "trajectory.json"
    return [f"an agent that starts from the conversation in {file}"] if folders.inside(root, file).is_file() else []


def _instruction(root: Path, file: str) -> str:
    lines = folders.read_text(root, file).split("\n")
    text = "\n".join(dropwhile(lambda line: _CANARY.fullmatch(line.strip()[:1000]), lines))
    if not text.strip():
        raise BrokenTask(file, "is empty")
    return text


def _check_services(spec: TaskSpec, root: Path) -> None:
    compose = spec.environment.compose
    document = compose_file.read(root, compose.file).document if compose else {}
    named = {item.service for part in spec.verifiers for items in (part.collect, part.artifacts) for item in items}
    if "include" not in document and (unknown := named - {MAIN_SERVICE, *document.get("services", ())}):
        raise BrokenTask(MARKER, f"collects from the service {min(unknown)!r}, which no Compose file has")
