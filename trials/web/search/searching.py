"""Finds text in an attempt's log, trajectory, test results and regrades, whatever its letter case and colours."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from django.utils.html import format_html

from trials.formats.atif_steps import as_text, blocks_of, without_escapes
from trials.models import Attempt, Step
from trials.storage import logs

MAX_CHARS = 200
_CONTEXT_CHARS = 90
_LONGEST_LINE_BYTES = 64 << 10
_OVERLAP_BYTES = 4 * MAX_CHARS
_STEPS_PER_QUERY = 200


@dataclass(frozen=True)
class Hit:
    """A line that holds the text."""

    before: str
    match: str
    after: str
    log_offset: int | None = None  # of the line's start
    step: int | None = None
    grading: Literal["", "tests", "regrade"] = ""  # if it is in neither the log nor the trajectory

    @property
    def line(self) -> str:
        return self.before + self.match + self.after

    @property
    def marked(self) -> str:
        return format_html("{}<mark>{}</mark>{}", self.before, self.match, self.after)


def cleaned(text: str) -> str:
    return text.replace("\0", "").strip()[:MAX_CHARS]


def hits(attempt: Attempt, text: str) -> Iterator[Hit]:
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    seen = set()
    for hit in chain(_in_steps(attempt, pattern), _in_log(attempt, pattern), _in_gradings(attempt, pattern)):
        # Test results mostly repeat what the tests printed.
        if not hit.grading or hit.line not in seen:
            yield hit
        seen.add(hit.line)


def _in_gradings(attempt: Attempt, pattern: re.Pattern[str]) -> Iterator[Hit]:
    """The log is that of the first run, so what a regrade's tests said is only here."""
    results = list(attempt.verifier_results.filter(superseded=False).values_list("tests", "output", "regrade"))
    for tests, output, _ in results:
        named = [f"{test['name']} {test['status']}\n{as_text(test['message'])}" for test in tests]
        for match in _lines_with(pattern, "\n".join([output, *named])):
            yield Hit(*_around(match), grading="tests")
    if any(regrade for *_, regrade in results):
        for log in attempt.regrades.values_list("log", flat=True):
            for match in _lines_with(pattern, log):
                yield Hit(*_around(match), grading="regrade")


def _lines_with(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    return filter(None, map(pattern.search, without_escapes(text).splitlines()))


def _in_steps(attempt: Attempt, pattern: re.Pattern[str]) -> Iterator[Hit]:
    steps, last = Step.objects.filter(attempt=attempt).values_list("number", "data"), 0
    while batch := list(steps.filter(number__gt=last)[:_STEPS_PER_QUERY]):
        for last, data in batch:
            for block in blocks_of(data):
                for line in block.text.splitlines() if pattern.search(block.text) else ():
                    if match := pattern.search(line):
                        yield Hit(*_around(match), step=last)
        if len(batch) < _STEPS_PER_QUERY:
            break


def _in_log(attempt: Attempt, pattern: re.Pattern[str]) -> Iterator[Hit]:
    for offset, lines in _whole_lines(attempt):
        for line in lines.splitlines(keepends=True) if pattern.search(_readable(lines)) else ():
            if match := pattern.search(_readable(line)):
                yield Hit(*_around(match), log_offset=offset)
            offset += len(line)


def _whole_lines(attempt: Attempt) -> Iterator[tuple[int, bytes]]:
    """The log in parts, each with its offset. An endless line comes in parts that overlap."""
    offset, rest = 0, b""
    for chunk in logs.stream_loaded(attempt):
        data = rest + chunk
        end = kept_from = data.rfind(b"\n") + 1
        if len(data) - end > _LONGEST_LINE_BYTES:
            end, kept_from = len(data), len(data) - _OVERLAP_BYTES
        yield offset, data[:end]
        offset, rest = offset + kept_from, data[kept_from:]
    yield offset, rest


def _readable(data: bytes) -> str:
    return without_escapes(data.decode(errors="replace"))


def _around(match: re.Match[str]) -> tuple[str, str, str]:
    line, start, end = match.string.rstrip("\r\n"), max(0, match.start() - _CONTEXT_CHARS), match.end() + _CONTEXT_CHARS
    before, after = line[start : match.start()], line[match.end() : end]
    return "…" * bool(start) + before, match[0], after + "…" * (end < len(line))
