"""A leaderboard for people outside the team, who must see no command line, address or variable."""

from dataclasses import replace

from leaderboards.analysis.results import load
from leaderboards.analysis.standings import Board
from leaderboards.exports import sheets
from leaderboards.views.forms import Query
from trials.models import Entry


def board(query: Query) -> Board:
    """Its entries are stand-ins that hold only what may be shown, so nothing made from it can show more."""
    results = load(query.scope())
    return Board(replace(results, entries=list(map(_stand_in, results.entries))), query.exclude_errors)


def sheet(shown: Board, by: str) -> sheets.Sheet:
    """Without the columns that stand-ins leave empty, which would read as "none"."""
    whole = sheets.leaderboard([shown], by)
    kept = [at for at, name in enumerate(whole.header) if name not in sheets.PRIVATE_COLUMNS]
    return sheets.Sheet([whole.header[at] for at in kept], ([row[at] for at in kept] for row in whole.rows))


def _stand_in(entry: Entry) -> Entry:
    return Entry(pk=entry.pk, agent=entry.agent, model=entry.model, overrides=entry.overrides, label=entry.public_name)
