import re

from tests.factories import FAIL, OUTAGE, make_job, play
from tests.leaderboards.results import job_of
from tests.pages import rows, words
from trials.core.outcomes import Phase, Reason
from trials.core.records import Verdict
from trials.models import Task


def test_errors_are_grouped_by_cause_and_rerun_by_selection(user_client, tmp_path):
    job = make_job(tmp_path, tasks="abcde", retries=0)
    missing = Verdict(Reason.REWARD_MISSING, Phase.VERIFIER, "No reward.txt")
    _, *attempts = play(FAIL, OUTAGE, missing, OUTAGE, missing)
    page = words(user_client.get("/reruns/"))
    for expected in ("4 trials could not be judged", "2 The model service failed", "HTTP 502", "No reward.txt"):
        assert expected in page

    def queued():
        return set(job.trials.filter(outcome="pending").values_list("pk", flat=True))

    user_client.post("/reruns/all/?reason=mistyped")
    assert queued() == set()
    user_client.post("/reruns/all/?reason=server_error")
    assert queued() == {attempts[0].trial_id, attempts[2].trial_id}
    user_client.post("/reruns/ticked/", {"error": attempts[1].trial_id})
    assert [row["trial"] for row in rows(user_client.get("/reruns/?export=csv"))] == [str(attempts[3].trial_id)]
    user_client.post(f"/reruns/all/?job={job.pk}")
    assert queued() == {attempt.trial_id for attempt in attempts}
    assert "Nothing needs a re-run" in words(user_client.get("/reruns/"))


def test_a_button_counts_only_the_errors_whose_tasks_are_here(user_client, tmp_path):
    job_of({"a": "EE EP"})
    Task.objects.update(digest="")
    assert not re.search(r"<button[^>]*>\s*Re-run", user_client.get("/reruns/").text)
    make_job(tmp_path, retries=0)
    play(OUTAGE)
    for address in ("/", "/reruns/"):
        assert "Re-run the 1 whose task is here" in words(user_client.get(address))


def test_suspects_are_listed_apart_and_only_they_can_be_voided_there(user_client, tmp_path):
    job = make_job(tmp_path, tasks="ab")
    suspect, plain = play(Verdict(reward=0.0, suspect="The verifier could not fetch uv"), FAIL)
    page = words(user_client.get("/reruns/"))
    assert "Nothing needs a re-run" in page
    assert "could not fetch uv" in page
    user_client.post("/reruns/void/", {"suspect": [suspect.trial_id, plain.trial_id], "why": "No network"})
    assert dict(job.trials.values_list("pk", "reason")) == {suspect.trial_id: "voided", plain.trial_id: ""}
