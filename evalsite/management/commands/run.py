import sys
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsite.management import following, own_code
from evalsite.management.base import EvalsiteCommand, system_user
from trials.agents import catalog
from trials.agents.kinds import AgentKind
from trials.core import variables
from trials.core.errors import Exit, InputError
from trials.core.names import printable
from trials.datasets import versions as datasets
from trials.formats.tasks.limits import OVERRIDES
from trials.jobs.launch import job_files, launching
from trials.jobs.launch.job_specs import EntrySpec, JobSpec
from trials.jobs.launch.planning import plan

_SETTINGS = (
    "name",
    "include",
    "exclude",
    "labels",
    "task_count",
    "repeats",
    "concurrency",
    "retries",
    "max_cost_usd",
    "snapshots",
)


class Command(EvalsiteCommand):
    help = "Run a job, wait for it, and print its result."

    def add_arguments(self, parser: ArgumentParser) -> None:
        many: dict[str, Any] = {"action": "append", "default": []}
        add = parser.add_argument
        add("file", nargs="?", metavar="JOB.yaml", help="a job file; flags take the place of what it says")
        add("-p", "--path", **many, help="a task, or a folder or archive of tasks; it is added as a dataset")
        add("-d", "--dataset", **many, help="a dataset's name, or NAME@VERSION; `starter` is built in")
        add("-a", "--agent", **many, help="a name from `evalsite agent list`, or module:Class; repeatable")
        add(
            "-m",
            "--model",
            "--provider-models",
            **many,
            metavar="PROVIDER/MODEL",
            help="repeatable, or a list with commas",
        )
        add("--ak", "--agent-kwarg", **many, dest="options", metavar="OPTION=VALUE", help="an option of the agent")
        add("-i", "--include-task-name", **many, dest="include", metavar="TASK-GLOB", help="only these tasks")
        add("-x", "--exclude-task-name", **many, dest="exclude", metavar="TASK-GLOB", help="not these tasks")
        add("--label", **many, dest="labels", metavar="KIND=VALUE", help="only tasks with it, such as difficulty=hard")
        add("--suite", "--suites", **many, dest="suites", metavar="SUITE", help="only these; or a list with commas")
        add("-l", "--n-tasks", dest="task_count", type=int, metavar="N", help="only the first N tasks, by name")
        add("-k", "--n-attempts", dest="repeats", type=int, help="trials per task and entry (default: 1)")
        add("-n", "--n-concurrent", dest="concurrency", type=int, help="trials at once (default: 4)")
        add("--retries", type=int, metavar="N", help="for a trial that meets a fault (default: 2)")
        add(
            "--snapshots", action="store_true", default=None, help="keep each container's files, for `evalsite regrade`"
        )
        add("--job-name", dest="name", metavar="NAME")
        add(
            "--max-cost",
            dest="max_cost_usd",
            type=float,
            metavar="USD",
            help="pause the job when it has spent this much",
        )
        add("--timeout-multiplier", type=float, metavar="X", help="scales every timeout")
        add("--agent-timeout", dest="agent_timeout_sec", type=float, metavar="SECONDS", help="instead of the task's")
        add("--verifier-timeout", dest="verifier_timeout_sec", type=float, metavar="SECONDS", help="likewise")
        add("--override-cpus", dest="cpus", type=float, metavar="N", help="likewise")
        add("--override-memory-mb", dest="memory_mb", type=int, metavar="MB", help="likewise")
        add("--server", metavar="URL", help="run it there, with the API token in EVALSITE_TOKEN")
        add("--idempotency-key", metavar="KEY", help="with --server: the same key again follows the first job")
        following.add_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        if options["server"] is not None:
            sys.exit(_run_on_server(options))
        if options["idempotency_key"]:
            raise InputError("--idempotency-key goes with --server.")
        spec = _spec(options, catalog.find)
        pairs = [f"{name}={value}" for name, value in spec.checked_variables().items()]
        follower = following.Follower({**options, "variables": pairs}, slots=spec.concurrency)
        request = spec.request()
        versions = [*(datasets.add(path).version for path in options["path"]), *request.versions]
        for problem in (problem for version in versions for problem in version.problems):
            self._note(f"Broken: {datasets.describe(problem)}")
        planned = plan(replace(request, versions=versions, variables=follower.variables))
        for task, why in planned.left_out.items():
            self._note(f"Left out: {task}: {why}")
        for note in planned.notes:
            self._note(note)
        models = [entry.model for entry in planned.entries]
        follower.choose_worker(planned.needs, models, own_code.adopt(planned.entries), planned.variables_read)
        job = launching.launch(planned, by=system_user(), reserved=follower.reserved)
        self._note(f"Job {job} (id {job.pk}): {planned.trial_count} trial{'s' * (planned.trial_count != 1)}")
        follower.follow(job)

    def _note(self, text: str) -> None:
        self.stderr.write(printable(text), style_func=str)


def _run_on_server(options: dict[str, Any]) -> int:
    from evalsite.management.client import Unavailable  # late: a local run needs no HTTP client
    from evalsite.management.remote import RemoteRun

    following.check_arguments(options)
    remote = RemoteRun(options)
    try:
        return remote.run(_spec(options, remote.find_agent), options["path"])
    except Unavailable as error:
        print(f"evalsite: {error}", file=sys.stderr)
        return Exit.CANNOT_JUDGE


def _spec(options: dict[str, Any], find_agent: Callable[[str], AgentKind]) -> JobSpec:
    """The file's settings, if there is one, with those of the flags in their place."""
    job = _read(options["file"]).model_dump() if options["file"] else JobSpec().model_dump()
    job |= {name: options[name] for name in _SETTINGS if options[name] not in (None, [])}
    job["labels"] += [f"suite={suite}" for listed in options["suites"] for suite in listed.split(",")]
    job["overrides"] |= {name: options[name] for name in OVERRIDES if options[name] is not None}
    job["variables"] |= variables.parse_pairs(options["variables"], "--ae")
    if options["path"] or options["dataset"]:
        job["datasets"] = options["dataset"]
    elif not job["datasets"]:
        raise InputError("Name the tasks with -p PATH or -d DATASET. To try it out: -d starter")
    if options["agent"]:
        kinds = [find_agent(agent) for agent in options["agent"]]
        job["entries"] = _entries(kinds, options["model"], variables.parse_pairs(options["options"], "--ak"))
    elif options["model"] or options["options"] or not job["entries"]:
        raise InputError("Name an agent with -a AGENT. To try it out: -a oracle")
    return JobSpec.checked(job)


def _read(name: str) -> JobSpec:
    try:
        with Path(name).expanduser().open("rb") as file:
            return job_files.read(file, name)
    except OSError as error:
        raise InputError(f"The job file {name} cannot be read: {error.strerror}.") from None


def _entries(kinds: list[AgentKind], model_lists: list[str], options: dict[str, str]) -> list[EntrySpec]:
    """Each agent gets the models and options that it takes. What none takes goes to all, to be refused by name."""
    models = [model for listed in model_lists for model in listed.split(",")]
    any_takes_models = any(kind.model != "none" for kind in kinds)
    entries = []
    for kind in kinds:
        given = {name: value for name, value in options.items() if _goes_to(name, kind, kinds)}
        own_models = [] if kind.model == "none" and any_takes_models else models
        entries += [EntrySpec(agent=kind.name, model=model, options=given) for model in own_models or [""]]
    return entries


def _goes_to(option: str, kind: AgentKind, kinds: list[AgentKind]) -> bool:
    listing = [each for each in kinds if any(known.name == option for known in each.options)]
    return kind in (listing or [each for each in kinds if each.takes_other_options] or kinds)
