"""Settings files that would cost minutes or gigabytes to read, or crash their reader, are refused."""

import io

import pytest

from trials.core.errors import InputError
from trials.formats.tasks import settings_files
from trials.formats.tasks.spec import BrokenTask
from trials.jobs.launch import job_files

DEEP, LONG = "nests too deeply", "number of more than 500 digits"
DIGITS = "7" * 5000
ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {'[' * 40}*a{n}{']' * 40}\n" for n in range(40))


def read(tmp_path, file, text):
    (tmp_path / file).write_text(text)
    return (settings_files.read_toml if file.endswith("toml") else settings_files.read_yaml)(tmp_path, file)


@pytest.mark.parametrize(
    "text",
    [
        "a" + ".a" * 20_000 + " = 1",
        "[a" + ' . "b.\\""' * 20_000 + "]",
        "x = {a" + ".'b'" * 20_000 + " = 1}",
    ],
    ids=["bare", "quoted", "inline"],
)
def test_a_key_of_very_many_parts_never_reaches_the_parser(tmp_path, monkeypatch, text):
    monkeypatch.delattr(settings_files.tomllib, "loads")
    with pytest.raises(BrokenTask, match=DEEP):
        read(tmp_path, "task.toml", text)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("task.toml", "".join(f"k{n}{'.a' * 40} = 1\n" for n in range(3000)), "100,000 values"),
        ("task.toml", f"a = {'[' * 60}{']' * 60}", DEEP),
        ("task.toml", f"a = {DIGITS}", LONG),
        ("task.toml", f"metadata.tags = [0x{DIGITS}]", LONG),
        ("task.yaml", f"category: {DIGITS}", LONG),
        ("task.yaml", f"category: 0x{DIGITS}", LONG),
        ("task.yaml", "category: 1" + ":1" * 20_000, LONG),
        ("task.yaml", "category: 1" + ":1" * 200 + ".5", "not valid YAML"),
        ("task.yaml", ALIASES, DEEP),
        ("task.yaml", "a: &a [*a]", DEEP),
        ("task.yaml", "a: !!bool maybe", "not valid YAML"),
        ("task.yaml", "a: !!timestamp soon", "not valid YAML"),
    ],
    ids=lambda value: value[:24],
)
def test_a_file_past_a_limit_is_refused_with_its_cause(tmp_path, file, text, cause):
    with pytest.raises(BrokenTask, match=cause):
        read(tmp_path, file, text)


def test_dots_and_digits_in_a_text_are_no_keys_or_numbers(tmp_path):
    words = "It ends. Then it goes on... " * 500 + "." * 500 + DIGITS
    assert read(tmp_path, "task.toml", f"a.b.c = '{words}'") == {"a": {"b": {"c": words}}}
    assert read(tmp_path, "task.yaml", f"a: '{DIGITS}'") == {"a": DIGITS}


@pytest.mark.parametrize("line", [f"repeats: {DIGITS}", f"overrides: {{cpus: {DIGITS}}}", "name: " + "[" * 5000])
def test_so_is_a_job_file(line):
    with pytest.raises(InputError, match=r"^job\.yaml: "):
        job_files.read(io.BytesIO(f"datasets: [starter]\nentries: [nop]\n{line}".encode()), "job.yaml")
