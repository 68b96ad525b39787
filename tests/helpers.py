import contextlib
import csv
import io
import json
import os
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from gateaudit.audit.loading import parse_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.cli.main import run
from gateaudit.store.plan import ReadOptions

ROOT = Path(__file__).parent.parent
CASES = Path(__file__).parent / "cases"
RECORDINGS = CASES / "recordings"
LIMITER_RECORDINGS = sorted(each.parent.name for each in RECORDINGS.glob("*/policy.yaml"))
COMMAND = str(Path(sysconfig.get_path("scripts")) / "gateaudit")
START = 1_800_000_000


def require(program, name):
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return program


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments):
    """The command, in this process: the same code, without the cost of starting Python."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with (
        mock.patch.dict(os.environ, GATEAUDIT_DEBUG="1"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        code = run(list(map(str, arguments)))
    out.flush()
    return Result(code, out.buffer.getvalue().decode(), err.getvalue())


def spawn(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    # A shell starts background jobs with SIGINT ignored, and their children would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([COMMAND, *map(str, arguments)], **options)


def process(*arguments, stdin=b"", **options):
    child = spawn(*arguments, stdin=subprocess.PIPE, **options)
    out, err = child.communicate(stdin, timeout=120)
    return Result(child.returncode, out.decode(), err.decode())


def killed_at(step, *arguments):
    """Runs the command until its `step`th change to a store. Returns whether it got that far."""
    script = f"""
import itertools, os, sys
steps = itertools.count(1)
def die(event, values):
    changes = event in ("os.rename", "os.remove") or event == "open" and values[1] == "w"
    if changes and "store" in str(values[0]).split(os.sep) and next(steps) == {step}:
        os._exit(137)
sys.addaudithook(die)
from gateaudit.cli.main import run
sys.exit(run(sys.argv[1:]))
"""
    done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True)
    assert done.returncode in (0, 137), done.stderr
    return done.returncode == 137


def with_limit(name, amount):
    """A command prefix that runs under a resource limit."""
    setting = f"resource.setrlimit(resource.{name}, ({amount}, {amount}))"
    script = f"import os, resource, sys; {setting}; os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-c", script, COMMAND]


def query(sql, store="store"):
    result = cli("query", sql, "--store", store, "--format", "json")
    assert result.code == 0, result.err
    return result.json


def stored(store="store"):
    return query("SELECT count(*) AS n FROM requests", store)[0]["n"]


def text_of_store(store="store"):
    """Everything in every file of it, listed or not."""
    return "\n".join(_text_of(each) for each in Path(store).iterdir() if each.stat().st_size)


def _text_of(path):
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pydict())
    if path.suffix != ".sqlite":
        return path.read_text()
    with contextlib.closing(sqlite3.connect(path)) as database:
        results = database.execute("SELECT content FROM results WHERE length(content)").fetchall()
    tables = [pa.ipc.open_stream(each).read_all().to_pydict() for (each,) in results]
    return path.read_bytes().decode("latin-1") + str(tables)


def audited(log, policy="", *options):
    """The JSON report on a log's text, under a policy's text."""
    own = ["--policy", write("policy.yaml", policy)] if policy else []
    result = cli("audit", write("access.log", log), *own, *options, "--format", "json")
    assert result.code != 2, result.err
    assert result.code == result.json["exit_code"]
    return result.json


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def native(*records):
    """Each record may give `at`, in seconds from a whole minute."""
    lines = []
    for position, record in enumerate(records):
        own = {key: value for key, value in record.items() if key != "at"}
        moment = f"{START + record.get('at', position):.3f}"
        lines.append(
            json.dumps({"time": moment, "method": "GET", "path": "/", "status": 200} | own)
        )
    return "".join(f"{each}\n" for each in lines)


def combined(count, first=0):
    return "".join(
        f"192.0.2.{n % 200} - - "
        f"[{time.strftime('%d/%b/%Y:%H:%M:%S', time.gmtime(START + n))} +0000] "
        f'"GET /v1/items/{n} HTTP/1.1" 200 {n} "-" "sdk/1.0"\n'
        for n in range(first, first + count)
    )


def rows_of(content, sql="FROM requests ORDER BY id", name="test.log", **options):
    with open_snapshot([write(name, content)], options=ReadOptions(**options)) as snapshot:
        return snapshot.database.rows(sql)


def policy_of(*limits, **more):
    named = [{"name": f"limit-{n}"} | each for n, each in enumerate(limits)]
    return parse_policy(yaml.safe_dump({"limits": named, **more}))


def recording(name):
    """The arguments that read a recording."""
    folder = RECORDINGS / name
    custom = folder / "log_format.txt"
    return [folder / "access.log.gz", *(["--log-format", custom] if custom.exists() else [])]


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def arrivals(seed, callers=4, seconds=120, rate=4.0):
    """Steady and bursty callers, as (seconds, caller) in whole milliseconds."""
    rng, found = random.Random(seed), []
    for caller in range(callers):
        now = rng.uniform(0, 5)
        while now < seconds:
            found.append((round(now, 3), f"caller-{caller}"))
            now += rng.expovariate(rate * (1 + caller) / callers * 2)
            now += rng.uniform(5, 40) if rng.random() < 0.01 * (caller % 2) else 0
    return sorted(found)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
