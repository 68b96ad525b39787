"""The command line beside its peers, on other formats, at scale, and on awkward logs."""

import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.logs import LINES, START_S, Log
from benchmarks.timing import GATEAUDIT, Bench, Timing, heading, row

_BARE_DUCKDB = """import duckdb, sys
duckdb.sql(f"COPY (FROM read_csv('{sys.argv[1]}', delim=' ', header=false)) TO 'bare.parquet'")"""
_API = """import gateaudit, sys
with gateaudit.open_logs(store=sys.argv[1], policy="bcs") as logs:
    logs.audit()"""
_JSON_FORMATS = ("kong",)
_REPORTS = ("text", "json", "sarif", "junit", "markdown", "html")
_SITE = Path(__file__).parent.parent / "tests/cases/recordings/nginx-site/nginx.conf"


def log_of(bench: Bench, form: str, requests: int | None = None) -> Path:
    log = Log(form, requests or bench.requests)
    return bench.file(f"{form}-{log.requests}.log", log.write)


def store_of(bench: Bench, form: str, requests: int | None = None) -> Path:
    """With its results saved."""
    log = log_of(bench, form, requests)
    return bench.file(f"{log.stem}.store", lambda path: _add(bench, log, path))


def _add(bench: Bench, log: Path, store: Path) -> Timing:
    return bench.time(GATEAUDIT, "ingest", log, "--store", store, "--policy", "bcs", runs=1)


def _audit(bench: Bench, *arguments: object, runs: int | None = None) -> Timing:
    return bench.time(GATEAUDIT, "audit", *arguments, "--policy", "bcs", runs=runs)


def _ingest(bench: Bench, log: Path, runs: int | None = None) -> Timing:
    store = bench.folder / "timed.store"
    return bench.time(GATEAUDIT, "ingest", log, "--store", store, fresh=store, runs=runs)


def warm_up(bench: Bench) -> None:
    """numba compiles the limiter loops once after an install, and keeps them on disk."""
    sweep = ["sweep", "--vary", "integration.rate=10,20"]
    for command in (["audit"], ["simulate", "--forecast"], sweep):
        bench.time(GATEAUDIT, *command, log_of(bench, "combined"), "--policy", "bcs", runs=1)
    bench.time(GATEAUDIT, "infer", _SITE.with_name("access.log.gz"), runs=1)


def peers(bench: Bench) -> None:
    heading(f"Beside other tools, on {bench.requests:,} requests")
    text, json = log_of(bench, "combined"), log_of(bench, "native")
    report = ("goaccess", text, "--log-format=COMBINED", "-o", "report.json")
    goaccess = bench.peer("GoAccess report, combined text", *report)
    count = ";SELECT cs_username, count(*) FROM access_log GROUP BY 1"
    bench.peer("lnav, one `GROUP BY`", "lnav", "-n", "-c", count, text)
    for work, timing in {
        "DuckDB, text to Parquet, no checks": bench.time(sys.executable, "-c", _BARE_DUCKDB, text),
        "`ingest`, combined text": _ingest(bench, text),
        "`summary`, combined text": bench.time(GATEAUDIT, "summary", text),
        "`audit`, combined text": _audit(bench, text),
    }.items():
        row(work, timing, timing.speed_beside(goaccess), "GoAccess's speed")
    search = ("jq", "-c", 'select(.response_body | contains("sign_url"))', json)
    jq = bench.peer("jq, one substring, JSON with bodies", *search)
    timing = _audit(bench, json)
    row("`audit`, JSON with bodies", timing, timing.speed_beside(jq), "jq's speed")
    imports = bench.time(sys.executable, "-c", "import duckdb, pyarrow, pydantic", runs=9)
    for form in ("combined", "native"):
        timing = _audit(bench, log_of(bench, form, 1000), runs=9)
        row(f"`audit`, 1,000 {form} lines", timing, timing.seconds / imports.seconds, "the imports")


def formats(bench: Bench) -> None:
    heading("`audit` of other formats")

    def cost(log: Path, size: int) -> tuple[Timing, float]:
        timing = _audit(bench, log, runs=1)
        return timing, timing.seconds / size

    text, json = log_of(bench, "combined"), log_of(bench, "native")
    usual = {log: cost(log, log.stat().st_size)[1] for log in (text, json)}
    for form in [each for each in LINES if each not in ("combined", "native")] + ["gzip"]:
        path, log = bench.folder / "other.log", Log(requests=bench.requests)
        if form == "gzip":
            packed = log.write_gzip(path.with_suffix(".log.gz"))
        else:
            packed = replace(log, format=form).write(path)
        timing, per_byte = cost(packed, path.stat().st_size)
        nearer, name = (json, "JSON") if form in _JSON_FORMATS else (text, "text")
        row(form, timing, per_byte / usual[nearer], f"the cost of a byte of {name}")


def scale(bench: Bench) -> None:
    many = bench.requests * 10
    heading(f"{many:,} requests")
    large, usual = log_of(bench, "combined", many), _audit(bench, log_of(bench, "combined"))
    timing = _audit(bench, large, runs=1)
    row("`audit`, with no store", timing, timing.seconds / usual.seconds, "the time for a tenth")
    store = bench.file(f"{large.stem}.store", lambda path: None)

    def add_and_audit(log: Path) -> Timing:
        return _add(bench, log, store) + _audit(bench, "--store", store, runs=1)

    row("The first `ingest` and `audit`", first := add_and_audit(large))
    timing = _audit(bench, "--store", store)
    row("`audit` again", timing, timing.seconds / first.seconds, "the first")
    timing = add_and_audit(Log(requests=many // 100, first=many).write(bench.folder / "more.log"))
    row("`ingest` and `audit` of 1% more", timing, timing.seconds / first.seconds, "the first")
    forecast = ("simulate", "--store", store, "--policy", "bcs", "--forecast")
    row("`simulate --forecast`", bench.time(GATEAUDIT, *forecast, runs=1))
    shared = ("--set", "integration.key=global", "--set", "integration.rate=5800/minute")
    row("The same, under a `global` limit", bench.time(GATEAUDIT, *forecast, *shared, runs=1))


def features(bench: Bench) -> None:
    heading(f"On a store of {bench.requests:,} requests")
    store, log = store_of(bench, "combined"), log_of(bench, "combined")
    on_store = ("--store", store, "--policy", "bcs")
    simulate = bench.time(GATEAUDIT, "simulate", *on_store)
    row("`simulate`", simulate)
    count = "SELECT caller, count(*) FROM requests GROUP BY ALL"
    middle = datetime.fromtimestamp(START_S + bench.requests // 200, UTC).isoformat()
    commands: dict[str, tuple[object, ...]] = {
        "`sweep` of 100 candidates": ("sweep", *on_store, "--vary", "integration.rate=2..200:2"),
        "`recommend`": ("recommend", *on_store),
        "`infer`, where no limit fits": ("infer", "--store", store),
        "`simulate --forecast`": ("simulate", *on_store, "--forecast"),
        "`summary`": ("summary", *on_store),
        "`usage`": ("usage", *on_store),
        "`why`": ("why", *on_store, "--caller", "10.0.0.0"),
        "`diff --at`": ("diff", *on_store, "--at", middle),
        "`query`, one `GROUP BY`": ("query", count, "--store", store),
        **{f"`audit --format {e}`": ("audit", *on_store, "--format", e) for e in _REPORTS},
        "`policy import` of an nginx site": ("policy", "import", _SITE),
    }
    for work, command in commands.items():
        timing = bench.time(GATEAUDIT, *command, runs=None if "sweep" in work else 1)
        row(work, timing, timing.seconds / simulate.seconds, "`simulate`")
    timing = bench.time(sys.executable, "-c", _API, store, runs=1)
    row("`audit()` from Python", timing, timing.seconds / simulate.seconds, "`simulate`")
    alone, timing = (_audit(bench, log, *e, runs=1) for e in ((), ("--cluster", "local")))
    row("`audit --cluster local` of the log", timing, timing.seconds / alone.seconds, "one process")


def shapes(bench: Bench) -> None:
    heading("`audit` of awkward logs")
    text, json = Log(requests=bench.requests), Log("native", bench.requests // 4)
    usual = {}
    for log in (text, json):
        path = log_of(bench, log.format, log.requests)
        usual[log.format] = _audit(bench, path).seconds / path.stat().st_size
    large = "to_json({'id': i, 'rows': list_transform(range(22000), lambda n: "
    large += "{'n': n, 'note': 'monthly subscription fee'})})"
    for work, log, files in (
        ("one caller", replace(text, callers=1), 0),
        ("a million callers", replace(text, callers=3_000_000), 0),
        ("10,000 small files", text, 10_000),
        ("100 files, newest first", text, 100),
        ("1 MB bodies", replace(json, requests=bench.requests // 8000, body=large), 0),
        ("every key different", replace(json, body="""'{"k' || i || '": {"a": 1}}'"""), 0),
        ("every body leaks", replace(json, body="""'{"sign_url": ' || i || '}'"""), 0),
    ):
        path = bench.folder / f"shape-{files}"
        path = log.write_files(path, files, backwards=True) if files else log.write(path)
        size = sum(each.stat().st_size for each in (path.iterdir() if files else [path]))
        timing = _audit(bench, path, runs=None if files == 10_000 else 1)
        row(work, timing, timing.seconds / size / usual[log.format], "the usual cost of a byte")
