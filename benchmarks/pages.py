"""Each dashboard page on a large store, beside the same page on a hundredth of it."""

import logging
import sys
import time
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from unittest import mock

from streamlit.testing.v1 import AppTest

from benchmarks.commands import store_of
from benchmarks.timing import Bench, Timing, heading, row

_PAGES = (
    *("overview", "findings", "callers", "routes", "what_if"),
    *("changes", "warnings", "requests", "data"),
)
_FAILURES = ("This cannot be", "could not be read")


def _seconds(app: AppTest) -> float:
    start = time.perf_counter()
    app.run()
    seconds = time.perf_counter() - start
    shown = "".join(each.proto.body for each in app.get("html"))
    if app.exception or any(each in shown for each in _FAILURES):
        sys.exit("a page failed")
    return seconds


def _visits(store: Path) -> Iterator[tuple[str, float]]:
    script = str(files("gateaudit.dashboard") / "app.py")
    with mock.patch.object(sys, "argv", [script, f"--store={store}", "--policy=bcs"]):
        app = AppTest.from_file(script, default_timeout=900)
        for page in _PAGES:
            if page != _PAGES[0]:
                app.switch_page(f"views/{page}.py")
            yield f"{page}, first view", _seconds(app)
            yield "later", min(_seconds(app) for _ in range(3))
            if page == "what_if":
                app.number_input[0].increment()
                yield "what_if, a control moved", _seconds(app)


def pages(bench: Bench) -> None:
    logging.disable(logging.WARNING)
    many, few = bench.requests * 10, bench.requests // 10
    # The first visit of a process pays for imports, whatever the store.
    list(_visits(store_of(bench, "combined", few // 2)))
    small = list(_visits(store_of(bench, "combined", few)))
    heading(f"The dashboard on {many:,} requests")
    later = []
    visits = _visits(store_of(bench, "combined", many))
    for (visit, seconds), (_, usual) in zip(visits, small, strict=True):
        if visit == "later":
            later.append((seconds / usual, seconds))
        else:
            row(visit, Timing(seconds), seconds / usual, f"the time on {few:,}")
    ratio, seconds = max(later)
    row("later views, the worst page", Timing(seconds), ratio, f"the time on {few:,}")
