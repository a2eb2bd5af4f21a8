"""Lets the worker see an agent at work: its model calls, and the session of a program in the container."""

import asyncio
import base64
import functools
import io
import json
import shlex
import sys
import tarfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trials.core.faults.provider_faults import ProviderFault
from trials.runner.agents.harbor.bridge.channel import Channel
from trials.runner.model_calls.call_failure import NO_ANSWER_IN_TIME, CallFailed, Exchange
from trials.runner.model_calls.reply_usage import cache_writes, stated_cost

_SESSION_POLL_SEC = 3
_MAX_SESSION_BYTES = 16 << 20


def report_model_calls(channel: Channel) -> None:
    """Wrap litellm's functions, if the agent uses them, so that the worker hears of every call."""
    if not (litellm := sys.modules.get("litellm")):
        return
    litellm.suppress_debug_info = True  # type: ignore[attr-defined]
    failed_at: float | None = None
    has_reply = False

    def reported(call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @functools.wraps(call)
        async def wrapper(*arguments: Any, **options: Any) -> Any:
            nonlocal failed_at, has_reply
            start = time.monotonic()
            waited = start - failed_at if failed_at else 0  # The agent backed off for this long.
            exchange, own_logger = Exchange(first_call=not has_reply), options.get("logger_fn")
            fault: ProviderFault | None = None
            response = None

            def note(details: dict[str, Any]) -> None:
                exchange.note(details)
                if own_logger:
                    own_logger(details)

            try:
                reply = await call(*arguments, **options | {"logger_fn": note})
                fault = exchange.check_reply()
                response, has_reply = reply, True
                return response
            except asyncio.CancelledError:
                fault = NO_ANSWER_IN_TIME
                raise
            except Exception as raised:
                fault = (raised if isinstance(raised, CallFailed) else exchange.failure(raised)).fault
                raise
            finally:
                failed_at = time.monotonic() if response is None else None
                channel.tell(
                    do="model_call",
                    seconds=time.monotonic() - start,
                    waited=waited,
                    failed=response is None,
                    status=fault and fault.status,
                    fault=fault and {"reason": fault.reason, "line": fault.line},
                    cache_writes=cache_writes(response),
                    cost=stated_cost(response),
                )

        return wrapper

    for name in ("acompletion", "aresponses"):
        setattr(litellm, name, reported(getattr(litellm, name)))


async def follow_sessions(agent: Any, environment: Any, target: Path) -> None:
    """Keep `target` up to date with the trajectory so far, through the agent's own converter."""
    pack = (
        f"cd {shlex.quote(str(agent.remote_session_logs_dir))} && find . -type f -name '*.jsonl' -print0"
        f" | tar --null -T - -cf - 2>/dev/null | head -c {_MAX_SESSION_BYTES} | base64"
    )
    seen, took = None, 0.0
    while True:
        await asyncio.sleep(max(_SESSION_POLL_SEC, 10 * took))
        start = time.monotonic()
        # A session that is half written fails in many ways. The next look, or the one after the run, gets it whole.
        with suppress(Exception):
            packed = (await environment.exec(pack, timeout_sec=30, quiet=True)).stdout
            if packed != seen:
                seen = packed
                _convert(agent, base64.b64decode(packed), target)
        took = time.monotonic() - start


def _convert(agent: Any, packed: bytes, target: Path) -> None:
    with TemporaryDirectory(dir=target.parent) as folder, tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as tar:
        plain = [member for member in tar if member.isfile() and not member.issparse()]
        tar.extractall(Path(folder, "sessions"), plain, filter="data")
        if trajectory := agent.convert_trajectory(Path(folder)):
            draft = Path(folder, target.name)
            draft.write_text(json.dumps(trajectory.to_json_dict()))
            draft.replace(target)
