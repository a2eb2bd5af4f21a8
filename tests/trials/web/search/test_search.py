import pytest

from tests.factories import make_job, make_worker
from tests.pages import rows, words
from tests.trials.web.attempts import add_steps, end, ran, write
from trials.jobs import lifecycle
from trials.storage import logs
from trials.web.search import matching
from trials.web.search import views as search


def found(attempt, text):
    return [(hit.step, hit.log_offset, hit.match[0]) for hit in matching.first_hits(attempt, text)]


def test_text_is_found_whatever_its_case_colours_and_chunks(running):
    write(running, b"first\n\x1b[31mErreur\x1b[0m \xc3", b"\x89norme (a.*)\nlast: erreur \xc3\xa9norme")
    add_steps(running, ran("ls"), ran("make", "fine\nERREUR ÉNORME"))
    expected = [(2, None, "ERREUR ÉNORME"), (None, 6, "Erreur Énorme"), (None, 36, "erreur énorme")]
    assert found(running, "erreur énorme") == expected
    assert found(end(running), "erreur énorme") == expected
    assert found(running, "a.*") == [(None, 6, "a.*")]
    assert found(running, "31m") == []


@pytest.mark.parametrize("filler", [b"x", b"xxxxxxx\n"])
def test_text_across_two_stored_blocks_is_found_once(running, filler):
    write(running, (filler * logs.BLOCK_BYTES)[: logs.BLOCK_BYTES - 3] + b"needle" + filler * 100_000)
    [hit] = matching.first_hits(end(running), "needle")
    assert len(hit.line) < 200


def test_a_trials_matches_link_to_their_line_and_step(user_client, running):
    write(running, b"one\n=needle()\n")
    add_steps(running, ran("grep needle"))
    address = f"/trials/{running.trial_id}/?tab=search&text=needle"
    page = user_client.get(address).text
    assert "tab=log&amp;at=4" in page
    assert "step=1#step-1" in page
    assert [row["line"] for row in rows(user_client.get(f"{address}&export=csv"))] == ["grep needle", "'=needle()"]


def test_a_jobs_search_goes_on_where_it_stopped_and_exports_everything(user_client, tmp_path, monkeypatch):
    worker, jobs = make_worker(), []
    for _ in range(2):
        jobs.append(make_job(tmp_path, tasks=("a", "b", "c")))
        while attempt := lifecycle.claim(worker):
            write(attempt, b"all is well\n" if attempt.trial.task.name == "b" else b"No space left\n" * 2)
            end(attempt)
    monkeypatch.setattr(search, "PAGE_ROWS", 1)
    query = {"job": jobs[1].pk, "text": "no space"}
    first = user_client.get("/search/", query)
    assert "Search the other" in words(first)
    second = user_client.get("/search/", query | {"after": first.context["after"]})
    shown = [row.record["attempt"].trial for page in (first, second) for row in page.context["table"].rows]
    assert sorted((trial.job, trial.task.name) for trial in shown) == [(jobs[1], "a"), (jobs[1], "c")]
    exported = rows(user_client.get("/search/", query | {"export": "csv"}))
    assert sorted((row["task"], row["lines"], row["first_line"]) for row in exported) == [
        ("a", "2", "No space left"),
        ("c", "2", "No space left"),
    ]
