import base64
import hmac
import json
import socket
from contextlib import closing

import pytest
import standardwebhooks

from tests.factories import write_task
from tests.harness import wait_for
from trials.core.masking import Masker
from trials.events import outbox, targets
from trials.models import Delivery
from trials.worker.background.event_delivery import EventDelivery

HOOKS = """
import json, sys, time
from pathlib import Path

def write(event):
    with Path(__file__).with_name("heard.jsonl").open("a") as file:
        print(json.dumps(event), file=file)

async def later(event):
    write(event)

def hang(event):
    time.sleep(3600)

def leave(event):
    sys.exit("made-up-key-123")
"""


def deliver_all():
    sender = EventDelivery(Masker(["made-up-key-123"]))
    sender.start()
    wait_for(lambda: not Delivery.objects.exclude(next_try_at=None).exists())
    sender.finish()
    return list(Delivery.objects.order_by("pk"))


@pytest.mark.django_db(transaction=True)
def test_a_webhook_is_retried_with_the_same_id_and_never_redirected(settings, receiver):
    settings.WEBHOOK_URLS, settings.BACKOFF_SEC, receiver.statuses = [receiver.url], 0, [500, 307, 200]
    outbox.test_event("me")
    [delivery] = deliver_all()
    assert (delivery.state, delivery.tries) == ("delivered", 3)
    verifier = standardwebhooks.Webhook(targets.generated_secret())
    verified = [verifier.verify(body, headers) for _, headers, body in receiver.requests]
    assert verified == [json.loads(delivery.body)] * 3


@pytest.mark.django_db(transaction=True)
def test_each_failure_is_named_without_its_keys(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(targets.Webhook, "most_tries", 1)
    monkeypatch.setattr(targets.Hook, "timeout_sec", 2)
    (file := tmp_path / "hooks.py").write_text(HOOKS)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings.WEBHOOK_URLS = [f"http://127.0.0.1:{deaf.getsockname()[1]}/private-path"]
        settings.HOOKS = [f"{file}:hang", f"{file}:leave", "no_such_module:hook", f"{file}:later"]
        outbox.test_event("me")
        failures = [delivery.failure for delivery in deliver_all()]
    assert [failure.rpartition("\n")[2] for failure in failures] == [
        "ConnectionError: Connection refused",
        "It did not answer within 2 s.",
        "SystemExit: [masked]",
        "ModuleNotFoundError: No module named 'no_such_module'",
        "",
    ]
    assert json.loads((tmp_path / "heard.jsonl").read_text())["type"] == "test"


def test_a_real_job_is_judged_beside_bad_hooks_and_its_webhooks_outlive_a_restart(new_site, engine, receiver, tmp_path):
    receiver.statuses = [503]
    env = {
        "EVALSITE_WEBHOOK_URLS": receiver.url,
        "EVALSITE_WEBHOOK_SECRET": "plain words",
        "EVALSITE_HOOKS": "hooks.py:hang,hooks.py:leave,hooks.py:write",
    }
    with closing(new_site(**env)) as site:
        (site.home / "hooks.py").write_text(HOOKS)
        site.run("run", "-p", write_task(tmp_path, "one"), "-a", "oracle", "--min-score", "1")

        heard = [json.loads(line) for line in (site.home / "heard.jsonl").read_text().splitlines()]
        phases = ("environment", "agent_setup", "agent", "verifier")
        assert [(event["type"], event["data"].get("phase", {}).get("name")) for event in heard] == [
            ("job.started", None),
            ("trial.started", None),
            *((f"phase.{moment}", phase) for phase in phases for moment in ("started", "finished")),
            ("trial.finished", None),
            ("job.finished", None),
        ]
        assert receiver.taken == []

        receiver.statuses = [200]
        site.start("worker", env={"EVALSITE_HOOKS": ""})
        wait_for(lambda: len(receiver.taken) >= len(heard))

    assert sorted(receiver.taken, key=lambda event: event["timestamp"]) == heard
    _, headers, body = receiver.requests[-1]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"] == f"v1,{base64.b64encode(hmac.digest(b'plain words', signed, 'sha256')).decode()}"
    )
