"""Regrades and attempts share one queue, and one count of the memory that is promised."""

from tests.factories import PASS, make_job, make_worker
from trials.jobs import lifecycle
from trials.models import Attempt, RegradedAttempt, Task, Worker


def claims(worker):
    worker.refresh_from_db()
    return list(iter(lambda: lifecycle.claim(worker), None))


def kinds(rows):
    return [type(row) for row in rows]


def regrade_of_five(story, memory_mb):
    story.run(*[PASS] * 5)
    Task.objects.update(memory_mb=memory_mb)
    Worker.objects.update(memory_mb=4096)
    return lambda: story.start(everything=True)


def test_regrades_wait_until_their_memory_is_free(story):
    regrade_of_five(story, 3000)()
    assert kinds(claims(story.worker)) == [RegradedAttempt]


def test_a_trial_waits_for_the_memory_of_a_regrade(story, tmp_path):
    regrade_of_five(story, 3000)()
    claims(story.worker)
    make_job(tmp_path, repeats=9, overrides={"memory_mb": 1000})
    assert kinds(claims(story.worker)) == [Attempt]


def test_a_regrade_does_not_wait_behind_a_whole_job_of_smaller_trials(story, tmp_path):
    start = regrade_of_five(story, 3000)
    make_job(tmp_path, repeats=50, overrides={"memory_mb": 1000})
    running = claims(story.worker)
    start()
    taken = []
    for attempt in running[:3]:
        lifecycle.finish(attempt.pk, PASS)
        taken.append(kinds(claims(story.worker)))
    assert taken == [[], [], [RegradedAttempt]]


def test_workers_on_one_engine_share_its_memory(story, tmp_path):
    make_job(tmp_path, repeats=9, concurrency=9, overrides={"memory_mb": 3000})
    workers = [story.worker, make_worker(engine="here"), make_worker(engine="elsewhere")]
    assert [len(claims(worker)) for worker in workers] == [2, 0, 2]
