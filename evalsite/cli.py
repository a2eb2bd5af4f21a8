"""The `evalsite` program. Its commands are Django management commands; help needs no Django, so it is instant."""

import atexit
import gc
import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from trials.core.errors import Exit

HELP = """\
usage: evalsite COMMAND [options]

  serve      start the dashboard and a worker
  login      print a new link that logs you in
  dataset    add, sync, compare, check, label or trust a dataset
  task       start a task of your own
  agent      list the agents, or save one of your own
  model      save an endpoint, a limit or a price, or test a connection
  run        run a job and wait for its result
  resume     go on with a paused, interrupted or cancelled job
  rerun      run again the trials that could not be judged
  regrade    grade a job again with fixed tests, without the agents
  cancel     cancel a job
  import     read results of Harbor, Terminal-Bench or Goose
  move       move an imported job to another dataset
  entry      list, rename or merge the rows of leaderboards
  export     write tasks, trials, attempts or a leaderboard
  gate       pass or fail a job by its score, for CI
  worker     run trials, without the dashboard
  user       manage accounts
  token      manage API tokens
  backup     write all data into one file
  restore    fill a new installation from such a file
  doctor     check this installation

`evalsite COMMAND --help` lists a command's options. Data lives in EVALSITE_HOME.
Exit codes: 0 done, 1 gate failed, 2 bad usage or input, 3 cannot judge, or cannot go on.
"""


def collect_garbage_rarely() -> None:
    """Imports make many objects and no garbage. Searching them takes a fifth of a start, and most of an exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main() -> None:
    """Python ends a crash with exit code 1, which CI would read as a failed gate. So no crash gets past here."""
    try:
        try:
            _run(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        _stop(Exit.INTERRUPTED, "Interrupted.")
    except SystemExit as ending:
        if isinstance(ending.code, str):
            _stop(Exit.CANNOT_JUDGE, ending.code)
        # Libraries answer some errors with exit code 1, as Rich does a closed pipe.
        if ending.code == Exit.GATE_FAILED and ending.__context__:
            _fail(ending.__context__)
        raise
    except BaseException as error:
        _fail(error)


def _run(arguments: list[str]) -> None:
    if arguments in ([], ["-h"], ["--help"], ["help"]):
        print(HELP, end="")
        return
    if arguments == ["--version"]:
        from importlib.metadata import version

        print(f"evalsite {version('evalsite')}")
        return

    collect_garbage_rarely()
    import django
    from django.core.management import execute_from_command_line, get_commands

    os.environ["DJANGO_SETTINGS_MODULE"] = "evalsite.settings"
    django.setup()
    if arguments[0] not in {*get_commands(), "help"}:
        _stop(Exit.BAD_INPUT, f"there is no command {arguments[0]!r}\n\n{HELP.rstrip()}")
    execute_from_command_line(["evalsite", *arguments])


def _fail(error: BaseException) -> NoReturn:
    try:
        code, sentence = _explain(error)
    except Exception:  # as when the installation lacks a package that explaining needs
        code, sentence = Exit.CANNOT_JUDGE, f"{type(error).__name__}: {error}"
    _stop(code, sentence)


def _explain(error: BaseException) -> tuple[Exit, str]:
    from django.core.exceptions import ImproperlyConfigured
    from django.db import OperationalError

    from evalsite.conf.failures import full_disk
    from trials.core.errors import InputError

    if sentence := full_disk(error):
        return Exit.CANNOT_JUDGE, sentence
    if isinstance(error, InputError | ImproperlyConfigured):
        return Exit.BAD_INPUT, str(error)
    if isinstance(error, OperationalError):
        return Exit.CANNOT_JUDGE, f"The database failed: {error}"
    if isinstance(error, OSError):
        return Exit.CANNOT_JUDGE, f"It cannot go on: {error}"
    traceback.print_exception(error)
    return Exit.CANNOT_JUDGE, "It broke, for the cause above. That says nothing about any score."


def _stop(code: Exit, sentence: str) -> NoReturn:
    with suppress(OSError):  # the output may go to the disk that is full
        print(f"evalsite: {sentence}", file=sys.stderr, flush=True)
    os._exit(code)  # a normal exit would wait for a worker's threads
