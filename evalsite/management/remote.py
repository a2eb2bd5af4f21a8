"""`evalsite run --server`: launches, follows and gates a job through the API, with no database or engine here."""

import io
import os
import signal
import sys
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalsite.management import own_code
from evalsite.management.client import Client
from leaderboards.reports.gating import GateResult
from trials.agents.kinds import AgentKind, Option
from trials.core import variables
from trials.core.errors import Exit, InputError
from trials.core.names import printable
from trials.datasets import git, versions
from trials.formats import folders
from trials.jobs.launch.job_specs import JobSpec

_POLL_SEC = 1.0
_TALLY_EVERY_SEC = 30


class RemoteRun:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._client = Client(options["server"], os.environ.get("EVALSITE_TOKEN", ""))
        self._min_score, self._max_wait_sec = options["min_score"], options["max_wait"]
        self._key = options["idempotency_key"] or str(uuid.uuid4())
        if not (self._key.isascii() and self._key.isprintable()) or self._key != self._key.strip():
            raise InputError("--idempotency-key takes printable ASCII characters, with no space at either end.")
        self._interrupted = False

    def find_agent(self, name: str) -> AgentKind:
        """As the server knows it, with enough to tell which models and options are meant for it."""
        [agent] = self._client.call("GET", "agents", params={"name": name})["items"]
        options = tuple(Option(option["name"], str, option["help"]) for option in agent["options"])
        return AgentKind(agent["name"], agent["summary"], "", agent["model"], options, agent["takes_other_options"])

    def run(self, spec: JobSpec, paths: list[str]) -> int:
        if keys := list(variables.split_secrets(spec.variables)[1]):
            raise InputError(
                f"{keys[0]} holds a key, and keys are never sent to a server. "
                f"Set it where the server's workers start, and write {keys[0]}='${{{keys[0]}}}' here."
            )
        models, read = [entry.model for entry in spec.entries], variables.names_read(spec.variables.values())
        if ours := [*own_code.set_here([read], models), *own_code.named_here(spec.entries)]:
            _note(f"Not sent from here: {', '.join(ours)}. The server's workers use their own.")
        spec.datasets = [*map(self._add_dataset, paths), *spec.datasets]
        body, headers = spec.model_dump(exclude_defaults=True), {"Idempotency-Key": self._key}
        launched = self._client.call("POST", "jobs", json=body, headers=headers)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._interrupt)
        job, total = launched["job"], sum(launched["job"]["counts"].values())
        for task, why in launched["left_out"].items():
            _note(f"Left out: {task}: {why}")
        for note in launched.get("notes", []):
            _note(note)
        _note(f"Job {job['name']} (id {job['id']}): {total} trial{'s' * (total != 1)}. {self._client.url}{job['page']}")
        self._client.patience_sec = max(self._client.patience_sec, self._max_wait_sec)
        address = f"jobs/{job['id']}"
        if unfinished_because := self._wait(address):
            _note(unfinished_because)
            self._client.call("POST", f"{address}/pause")  # else it would go on, and spend money, unwatched
        return self._report(address)

    def _interrupt(self, *_: object) -> None:
        self._interrupted, self._client.patience_sec = True, 0

    def _add_dataset(self, source: str) -> str:
        if git.is_url(source):
            added = self._client.call("POST", "datasets", data={"source": source})
        else:
            added = self._client.call("POST", "datasets", files={"archive": _packed(source)})
        for problem in added["broken_tasks"]:
            _note(f"Broken: {versions.describe(problem)}")
        return f"{added['name']}@{added['version']}"

    def _wait(self, address: str) -> str:
        """Returns why the job is left unfinished, or an empty string."""
        told: set[str] = set()
        tally_at, stuck_since = time.monotonic(), None
        while not self._interrupted:
            job, now = self._client.call("GET", address), time.monotonic()
            if job["finished_at"]:
                return ""
            counts, blocked = job["counts"], [wait for wait in job["waits"] if wait["kind"] != "retry"]
            if now - tally_at >= _TALLY_EVERY_SEC:
                tally_at = now
                _note(", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count))
            for wait in blocked:
                if (topic := wait["message"].partition(":")[0]) not in told:
                    told.add(topic)
                    _note(wait["message"])
            if not blocked or sum(wait["count"] for wait in blocked) < counts["pending"]:
                stuck_since = None
            elif stuck_since is None:
                stuck_since = (
                    now  # a second look confirms it, for the counts and the waits are read one after the other
                )
            elif not counts["running"] and all(wait["kind"] == "paused" for wait in blocked):
                return "All that is left of the job is paused."
            elif not counts["running"] and now - stuck_since >= self._max_wait_sec:
                return f"All that is left of the job was held back for {self._max_wait_sec:g} s."
            time.sleep(_POLL_SEC)
        return "Interrupted. The job is paused."

    def _report(self, address: str) -> int:
        report = self._client.call("GET", f"{address}/report")
        print(printable(report["text"]), end="")
        if self._min_score is None:
            return Exit(report["exit_code"])
        answer = self._client.call("GET", f"{address}/gate", params={"min_score": self._min_score})
        gate = GateResult(answer["exit_code"], answer["sentence"], answer["markdown"])
        print(printable(gate.sentence))
        gate.append_to_step_summary()
        return gate.exit_code


def _packed(source: str) -> tuple[str, bytes]:
    """A name and an archive. Bytes, so that the upload can be sent again."""
    try:
        path = Path(source).expanduser().resolve()
        if not path.is_dir():
            return path.name, path.read_bytes()
        folders.pack(path, archive := io.BytesIO())
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}.") from None
    return f"{path.name}.tar", archive.getvalue()


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
