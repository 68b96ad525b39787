"""Bad input, stated limits, and an unfriendly environment."""

import gzip
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateaudit.audit.examples import dry_run
from gateaudit.audit.loading import parse_policy
from gateaudit.core.errors import PolicyError
from tests.helpers import (
    CASES,
    ROOT,
    cli,
    combined,
    native,
    process,
    spawn,
    wait_for,
    with_limit,
    write,
)

ONE_A_LINE = [
    "apache-combined.log",
    "kong.jsonl",
    "aws-alb.log",
    "istio.log",
    "tyk.jsonl",
    "ecs.jsonl",
    "apisix.jsonl",
]
SPLINTERS = [
    b"",
    b'"',
    b"\\",
    b"\xff",
    b"{",
    b"]",
    b" ",
    b"\n",
    b"\r",
    b"-",
    b"9" * 30,
    b"\\u",
    b"\x1b",
    b"null",
    b"%",
]


def mutated(content, rng, changes):
    content = bytearray(content)
    for _ in range(changes):
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 1, 5, 60])] = rng.choice(SPLINTERS)
    return bytes(content)


@settings(max_examples=30)
@given(name=st.sampled_from(ONE_A_LINE), seed=st.integers(0, 10**6))
def test_every_line_of_a_mutated_log_is_accounted_for(name, seed):
    clean = (CASES / "formats" / name).read_bytes()
    content = clean * 3 + mutated(clean * 20, random.Random(seed), 120)
    report = cli("audit", write("log", content), "--policy", "bcs", "--format", "json").json
    lines = [each for each in content.split(b"\n") if each.strip()]
    assert report["requests"] + report["rejected_lines"] == len(lines)


@settings(max_examples=60)
@given(path=st.sampled_from(sorted((CASES / "formats").iterdir())), seed=st.integers(0, 10**6))
def test_no_mutated_file_gives_a_traceback(path, seed):
    result = cli("audit", write("log", mutated(path.read_bytes(), random.Random(seed), 3)))
    assert result.code in (0, 1) or result.err


@settings(max_examples=300)
@given(name=st.sampled_from(["bcs", "finance-os", "ngensia"]), seed=st.integers(0, 10**6))
def test_a_mutated_policy_loads_or_gives_a_policy_error(name, seed):
    content = (ROOT / "policies" / "presets" / f"{name}.yaml").read_bytes()
    try:
        policy = parse_policy(mutated(content, random.Random(seed), 1).decode(errors="replace"))
        assert seed % 10 or dry_run(policy).rules
    except PolicyError as error:
        assert str(error).startswith("policy")


@pytest.mark.parametrize(
    ("content", "code", "reason"),
    [
        (b"", 3, "no requests"),
        (b"[]", 3, "no requests"),
        (None, 2, "no such file"),
        (random.Random(1).randbytes(9000), 2, "binary"),
    ],
    ids=["empty", "empty array", "missing", "binary"],
)
@pytest.mark.parametrize(
    "command",
    [
        ["audit"],
        ["ingest"],
        ["simulate", "--policy", "bcs"],
        ["infer"],
        ["recommend"],
        ["summary"],
        ["usage"],
        ["why", "--caller", "a"],
        ["diff", "--at", "12:00"],
    ],
    ids=str,
)
def test_files_that_are_no_logs(content, code, reason, command):
    result = cli(*command, "log" if content is None else write("log", content))
    assert result.code == code and reason in result.err


def under_a_memory_cap(*arguments):
    command = [*with_limit("RLIMIT_DATA", 3 << 30), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def test_a_line_past_the_limit_is_refused_and_the_rest_is_read():
    huge = gzip.compress(b"a" * (16 << 20), 1) * 250
    result = under_a_memory_cap("audit", write("huge.gz", huge))
    assert result.returncode == 2 and "64 MiB" in result.stderr
    around = gzip.compress(combined(200).encode())
    result = under_a_memory_cap(
        "audit", write("middle.gz", around + huge[: len(huge) // 25] + around)
    )
    assert result.returncode == 3 and "64 MiB" in result.stderr and "399 requests" in result.stdout


def test_large_and_deeply_nested_bodies_are_still_searched():
    deep = '{"a":' * 200_000 + '{"sign_url":1}' + "}" * 200_000
    large = {"pad": "x" * (20 << 20), "secret_id": 1}
    log = write(
        "log",
        native({"response_body": large}, {"response_body": deep}) + '{"time":' + "[" * 10**6 + "\n",
    )
    result = under_a_memory_cap("audit", log, "--policy", "bcs")
    assert result.returncode == 1 and "sign_url" in result.stdout and "secret_id" in result.stdout


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)


@pytest.mark.parametrize(
    "text",
    [BOMB, "a: &a [*a]", "a: " + "[" * 10**6, "# " + "x" * (5 << 20)],
    ids=["aliases", "cycle", "nesting", "size"],
)
def test_a_policy_past_a_limit_is_refused(text):
    result = under_a_memory_cap("policy", "check", write("policy.yaml", text))
    assert result.returncode == 2 and "limit" in result.stderr


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_cleanly_and_removes_the_temporary_store(sign):
    Path("tmp").mkdir()
    child = spawn(
        "audit",
        write("log", combined(300_000)),
        env=os.environ | {"TMPDIR": str(Path("tmp").resolve())},
    )
    wait_for(lambda: list(Path("tmp").glob("*/*.parquet")))
    child.send_signal(sign)
    _, err = child.communicate()
    assert (child.returncode, b"Traceback" in err, list(Path("tmp").iterdir())) == (130, False, [])


def test_a_closed_pipe_keeps_the_exit_code():
    child = spawn("audit", write("log", combined(3)), "--policy", "bcs")
    child.stdout.close()
    assert child.wait() == 3 and b"Error" not in child.stderr.read()
    child.stderr.close()


def test_nothing_needs_a_writable_home():
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), "/dev/null/home")
    log = CASES / "recordings" / "haproxy" / "access.log.gz"
    result = process(
        "infer",
        log,
        env=os.environ | nowhere | {"NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator"},
    )
    assert result.code == 0 and "haproxy" in result.out


@pytest.mark.parametrize("option", ["--output", "--violations"])
@pytest.mark.parametrize("target", ["missing/report.json", "log.json", "."])
def test_an_output_that_cannot_or_must_not_be_written(option, target):
    log = write("log.json", native({}))
    result = cli("audit", log, option, target)
    assert result.code == 2 and len(result.err.splitlines()) == 1 and log.read_text() == native({})
