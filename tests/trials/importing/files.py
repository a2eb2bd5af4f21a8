"""Small result files in each tool's format."""

import json
from pathlib import Path


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def at(minute, second=0):
    return f"2026-03-01T10:{minute:02}:{second:02}Z"


def span(minute, start, end):
    return {"started_at": at(minute, start), "finished_at": at(minute, end)}


def raised(kind, message):
    return {"exception_type": kind, "exception_message": message}


def harbor_job(folder, repeats=1, planned=0, **config):
    write(folder / "config.json", {"job_name": folder.name, "n_attempts": repeats, **config})
    write(folder / "result.json", {"id": f"id-of-{folder.name}", "n_total_trials": planned})
    return folder


def harbor_trial(job, name, reward=1, agent="scout", model="acme/one", minute=0, config=None, files=None, **fields):
    """`name` is `<task>__<anything>`. `reward` is a number, a dict of them, or None for a trial that was not graded."""
    rewards = reward if isinstance(reward, dict) else {"reward": reward}
    result = {
        "id": f"id-of-{name}",
        "task_name": name.partition("__")[0],
        "trial_name": name,
        "source": "chores",
        "config": {"job_id": f"id-of-{job.name}", "agent": {"name": agent, "model_name": model}} | (config or {}),
        "agent_info": {"name": agent, "version": "1", "model_info": None},
        "agent_result": {"n_input_tokens": 100, "n_cache_tokens": 40, "n_output_tokens": 7, "cost_usd": 0.25},
        "verifier_result": None if reward is None else {"rewards": rewards},
        "exception_info": None,
        **span(minute, 0, 40),
        "environment_setup": span(minute, 0, 5),
        "agent_setup": span(minute, 5, 10),
        "agent_execution": span(minute, 10, 30),
        "verifier": None if reward is None else span(minute, 30, 40),
    }
    write(job / name / "result.json", result | fields)
    for relative, content in (files or {}).items():
        write(job / name / relative, content)
    return job / name


def trajectory(*said):
    steps = [{"source": "user", "message": "Do it."}, *({"source": "agent", "message": text} for text in said)]
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.4", "session_id": "s", "agent": {"name": "scout"}, "steps": numbered}


def tb_row(task, resolved=True, mode="unset", run="run", **fields):
    return {
        "id": f"{run}-{task}",
        "trial_name": f"{task}.1-of-1.{run}",
        "task_id": task,
        "is_resolved": resolved,
        "failure_mode": mode,
        "parser_results": None if resolved is None else {"test_it": "passed" if resolved else "failed"},
        "total_input_tokens": 0,
        "total_output_tokens": 0,
        "trial_started_at": at(0),
        "agent_started_at": at(0, 5),
        "agent_ended_at": at(0, 20),
        "test_started_at": at(0, 21),
        "test_ended_at": at(0, 29),
        "trial_ended_at": at(0, 30),
    } | fields


def tb_run(folder, rows, **metadata):
    write(folder / "results.json", {"results": rows})
    known = {"agent_name": "scout", "model_name": "acme/one", "dataset_name": "core", "dataset_version": "0.1"}
    write(folder / "run_metadata.json", {"uuid": f"id-of-{folder.name}", "run_id": folder.name} | known | metadata)
    return folder


def goose_eval(name="core:files:list", errors=(), **metrics):
    problems = [{"level": "ERROR", "message": message} for message in errors]
    return {"name": name, "metrics": list(metrics.items()), "errors": problems}


def goose_folder(run, result, *messages):
    folder = run.joinpath(*result["name"].split(":"))
    write(folder / "eval-results.json", result)
    write(folder / "session.jsonl", "\n".join(map(json.dumps, [{"description": result["name"]}, *messages])))
    return folder


def goose_says(text, role="assistant"):
    return {"role": role, "created": 1772359200, "content": [{"type": "text", "text": text}]}
