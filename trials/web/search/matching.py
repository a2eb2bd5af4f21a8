"""Finds text in an attempt's log, trajectory, test results and regrades, whatever its letter case and colours."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Literal

from trials.formats.atif_steps import as_text, blocks_of, without_escapes
from trials.models import Attempt, Step
from trials.storage import logs
from trials.web.common.forms import MAX_SEARCH_CHARS

MAX_HITS = 1_000
_CONTEXT_CHARS = 90
_LONGEST_LINE_BYTES = 64 << 10
_OVERLAP_BYTES = 4 * MAX_SEARCH_CHARS
_STEPS_PER_QUERY = 200


@dataclass(frozen=True)
class Hit:
    """A hit is a line that holds the text."""

    attempt: Attempt
    match: re.Match[str]
    log_offset: int | None = None  # This is where the line starts.
    step: int | None = None
    grading: Literal["", "tests", "regrade"] = ""

    @cached_property
    def parts(self) -> tuple[str, str, str]:
        """Splits the line into what precedes the text, the text and what follows. Long ends are cut."""
        before, after = self.match.string[: self.match.start()], self.match.string[self.match.end() :].rstrip("\r\n")
        if len(before) > _CONTEXT_CHARS:
            before = f"…{before[-_CONTEXT_CHARS:]}"
        if len(after) > _CONTEXT_CHARS:
            after = f"{after[:_CONTEXT_CHARS]}…"
        return before, self.match[0], after

    @property
    def line(self) -> str:
        return "".join(self.parts)


def first_hits(attempt: Attempt, text: str) -> list[Hit]:
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    hits = list(islice(chain(_in_steps(attempt, pattern), _in_log(attempt, pattern)), MAX_HITS))
    # Test results mostly repeat what the tests printed to the log, so only their other lines are added.
    seen = {hit.line for hit in hits}
    for hit in _in_gradings(attempt, pattern):
        if hit.line not in seen and len(hits) < MAX_HITS:
            seen.add(hit.line)
            hits.append(hit)
    return hits


def _in_gradings(attempt: Attempt, pattern: re.Pattern[str]) -> Iterator[Hit]:
    """The attempt's log ends before any regrade, so the output of a regrade's tests is stored apart."""
    results = list(attempt.verifier_results.filter(superseded=False).values_list("tests", "output", "regrade"))
    for tests, output, _ in results:
        named = [f"{test['name']} {test['status']}\n{as_text(test['message'])}" for test in tests]
        for match in _lines_with(pattern, "\n".join([output, *named])):
            yield Hit(attempt, match, grading="tests")
    if any(regrade for *_, regrade in results):
        for log in attempt.regrades.values_list("log", flat=True):
            for match in _lines_with(pattern, log):
                yield Hit(attempt, match, grading="regrade")


def _lines_with(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    plain = without_escapes(text)
    return filter(None, map(pattern.search, plain.splitlines() if pattern.search(plain) else ()))


def _in_steps(attempt: Attempt, pattern: re.Pattern[str]) -> Iterator[Hit]:
    for number, data in Step.objects.filter(attempt=attempt).values_list("number", "data").iterator(_STEPS_PER_QUERY):
        for block in blocks_of(data):
            yield from (Hit(attempt, match, step=number) for match in _lines_with(pattern, block.text))


def _in_log(attempt: Attempt, pattern: re.Pattern[str]) -> Iterator[Hit]:
    for offset, lines in _whole_lines(attempt):
        for line in lines.splitlines(keepends=True) if pattern.search(_readable(lines)) else ():
            if match := pattern.search(_readable(line)):
                yield Hit(attempt, match, log_offset=offset)
            offset += len(line)


def _whole_lines(attempt: Attempt) -> Iterator[tuple[int, bytes]]:
    """Yields the log in parts that end with a line, each with its offset. The parts of a very long line overlap."""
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
