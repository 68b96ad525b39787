import ast
import gc
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import gateaudit
from tests.helpers import RECORDINGS, ROOT, START, cli, combined, native, write

SAMPLE = ROOT / "sample_logs" / "bcs.jsonl.gz"
LOG, POLICY = (RECORDINGS / "fixed-window" / name for name in ("access.log.gz", "policy.yaml"))
CALLER = "cc3eebc97fbb9cef"


def test_results_outlive_the_block_and_the_temporary_store_does_not(monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("tmp").resolve()))
    with gateaudit.open_logs(str(SAMPLE), policy="bcs") as logs:
        result = logs.audit(reports="html")
        replay, table = logs.simulate(), logs.query("SELECT count(*) AS n FROM requests")
    assert list(Path("tmp").iterdir()) == []
    assert result.exit_code == 1 and result.rules["leak.field"].violations > 0
    assert "leak.field" in result.reports["html"] and pickle.loads(pickle.dumps(result)) == result
    assert replay.agreement == 1 and table["n"][0].as_py() == logs.requests == result.requests
    with pytest.raises(gateaudit.GateauditError, match="closed"):
        logs.audit()


@pytest.mark.parametrize(
    ("command", "ask"),
    [
        (["audit"], lambda logs: logs.audit()),
        (
            ["simulate", "--set", "per-key.rate=9", "--forecast", "--explain", "access.log.gz:900"],
            lambda logs: logs.simulate(
                edits="per-key.rate=9", forecast=True, explain="access.log.gz:900"
            ),
        ),
        (["sweep", "--vary", "per-key.rate=5,9"], lambda logs: logs.sweep("per-key.rate=5,9")),
        (["recommend", "--max-limited", "5%"], lambda logs: logs.recommend(max_limited=0.05)),
        (["infer"], lambda logs: logs.infer()),
        (["summary"], lambda logs: logs.summary()),
        (["usage", "--by", "route"], lambda logs: logs.usage(by="route")),
        (["why", "--caller", CALLER], lambda logs: logs.why(CALLER)),
        (["diff", "--at", "2020-01-01"], lambda logs: gateaudit.diff(logs, at="2020-01-01")),
    ],
    ids=["audit", "simulate", "sweep", "recommend", "infer", "summary", "usage", "why", "diff"],
)
def test_a_result_is_what_the_command_prints(command, ask):
    with gateaudit.open_logs([LOG], policy=POLICY) as logs:
        result = ask(logs)
    printed = cli(*command, LOG, "--policy", POLICY, "--format", "json")
    assert printed.out == result.to_json() and printed.json["format_version"] == 1


@pytest.mark.parametrize("command", [["rules"], ["formats"], ["ingest", LOG]], ids=str)
def test_other_json_has_a_version_too(command):
    assert cli(*command, "--format", "json").json["format_version"] == 1


def test_a_store_is_kept_and_can_be_narrowed():
    gateaudit.open_logs(write("log", combined(100)), store="store").close()
    with gateaudit.open_logs(store="store", since=str(START + 90)) as logs:
        assert logs.requests == 10


def test_audits_leave_no_tables_behind():
    with gateaudit.open_logs(SAMPLE, policy="bcs") as logs:
        counts = []
        for _ in range(3):
            logs.audit(reports="html")
            logs.simulate(edits=f"integration.rate={20 + len(counts)}")
            gc.collect()
            counts.append(len(logs.query("SHOW TABLES")))
    assert counts[0] == counts[1] == counts[2]


@pytest.mark.parametrize(
    "ask",
    [
        lambda logs: logs.audit(fail_on="eror"),
        lambda logs: logs.audit(reports=["pdf"]),
        lambda logs: logs.audit(min_coverage=90),
        lambda logs: logs.audit("no-such-policy"),
        lambda logs: logs.simulate(),
        lambda logs: logs.recommend(per="caller"),
        lambda logs: logs.usage(per="week"),
        lambda logs: logs.why(),
        lambda logs: logs.history(),
        lambda logs: gateaudit.diff(logs),
        lambda logs: gateaudit.diff(logs, logs, fail_on="slow"),
        lambda logs: logs.query("DROP TABLE sources"),
    ],
)
def test_a_mistake_is_a_gateaudit_error(ask):
    with (
        gateaudit.open_logs(write("log", native({}))) as logs,
        pytest.raises(gateaudit.GateauditError),
    ):
        ask(logs)


def test_importing_loads_nothing_and_the_stub_lists_every_name():
    script = "import gateaudit, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"duckdb", "pyarrow", "pydantic"}.isdisjoint(loaded)
    stub = ast.parse((ROOT / "api" / "__init__.pyi").read_text())
    assert sorted(each.asname for line in stub.body for each in line.names) == gateaudit.__all__
    assert all(getattr(gateaudit, name).__name__ == name for name in gateaudit.__all__)
