import os
import signal
import threading
from pathlib import Path

import distributed
import pytest

from gateaudit.audit.opening import ingest_logs
from gateaudit.core.workers import Workers
from gateaudit.sample_logs.generate import day
from gateaudit.store.snapshot import Snapshot
from tests.helpers import cli, process, wait_for, write


@pytest.fixture
def logs():
    lines = day("finance-os").splitlines(keepends=True)
    for number in range(6):
        write(f"logs/{number}.jsonl", "".join(lines[number * 1700 : (number + 1) * 1700]))
    write("logs/copy.jsonl", Path("logs/0.jsonl").read_bytes())
    return "logs"


@pytest.fixture
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


def results(*options):
    options = ["--policy", "finance-os", "--format", "json", *options]
    return cli("audit", *options).json, cli(
        "sweep", "--vary", "authenticated.rate=10..80:10", *options
    ).json


def test_a_cluster_gives_identical_results_even_when_a_worker_is_killed(logs, client):
    expected = results(logs)
    victim = next(iter(client.cluster.workers.values())).process.process

    def kill_at_work():
        wait_for(lambda: any(client.processing().values()))
        os.kill(victim.pid, signal.SIGKILL)

    killer = threading.Thread(target=kill_at_work)
    killer.start()
    ingest_logs([logs], "store", workers=Workers(client))
    killer.join()
    assert wait_for(lambda: victim.exitcode) < 0
    with Snapshot("store") as snapshot:
        assert len(list(Path("store").glob("*.parquet"))) == len(snapshot.manifest.segments)
    assert results("--store", "store", "--cluster", client.scheduler.address) == expected


def test_a_local_cluster_from_the_command_line(logs):
    options = ["audit", logs, "--policy", "finance-os", "--format", "json"]
    assert process(*options, "--cluster", "local").json == cli(*options).json
