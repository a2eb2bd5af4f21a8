"""Daphne, as `evalsite serve` runs it: `python -m evalsite.web HOST PORT`."""

import os
import signal
import sys

from evalsite.cli import collect_garbage_rarely
from evalsite.server import lifeline
from trials.core.errors import Exit


def main(host: str, port: int) -> None:
    collect_garbage_rarely()
    lifeline.when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    os.environ["DJANGO_SETTINGS_MODULE"] = "evalsite.settings"

    # Daphne first: it must choose Twisted's reactor before anything else does.
    from daphne.endpoints import build_endpoint_description_strings
    from daphne.http_protocol import WebRequest
    from daphne.server import Server

    from evalsite.asgi import application

    # When a download fails midway, Daphne starts an error page, fails at that, and leaves the connection hanging.
    WebRequest.handle_exception = lambda request, error: request.loseConnection()

    # No access log: the link that logs the owner in would be written to it.
    server = Server(application, build_endpoint_description_strings(host=host, port=port))
    server.run()
    sys.exit(Exit.CANNOT_JUDGE if server.abort_start else Exit.DONE)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
