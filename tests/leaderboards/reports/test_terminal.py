import io

import pytest
from rich.console import Console

from leaderboards.reports.terminal import print_leaderboard
from tests.leaderboards.results import job_of

pytestmark = pytest.mark.django_db


def test_a_name_is_neither_markup_nor_an_escape_in_the_terminal():
    out = io.StringIO()
    print_leaderboard(job_of({"[/bold]\x1b[2J:smile:": "PF"}), Console(file=out, width=100))
    assert out.getvalue().count("[/bold]\ufffd[2J:smile:") == 2
    assert "\x1b" not in out.getvalue()
    assert "50.0%" in out.getvalue()
