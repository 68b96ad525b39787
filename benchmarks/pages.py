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

_PAGES = ("overview", "callers", "what_if", "findings", "warnings", "requests", "data")


def _seconds(app: AppTest) -> float:
    start = time.perf_counter()
    app.run()
    if app.exception or (app.error and "failed" in app.error[0].value):
        sys.exit("a page failed")
    return time.perf_counter() - start


def _visits(store: Path) -> Iterator[tuple[str, float]]:
    script = str(files("gateaudit.dashboard") / "app.py")
    with mock.patch.object(sys, "argv", [script, f"--store={store}", "--policy=bcs"]):
        app = AppTest.from_file(script, default_timeout=900)
        for page in _PAGES:
            if page != _PAGES[0]:
                app.switch_page(f"views/{page}.py")
            yield f"{page}, first view", _seconds(app)
            yield f"{page}, later views", min(_seconds(app) for _ in range(3))
            if page == "what_if":
                app.number_input[0].increment()
                yield "what_if, a control moved", _seconds(app)


def pages(bench: Bench) -> None:
    logging.disable(logging.WARNING)
    many, few = bench.requests * 10, bench.requests // 10
    heading(f"Dashboard pages on {many:,} requests")
    # The first visit of a process pays for imports, whatever the store.
    list(_visits(store_of(bench, "combined", few // 2)))
    small = dict(_visits(store_of(bench, "combined", few)))
    for visit, seconds in _visits(store_of(bench, "combined", many)):
        row(visit, Timing(seconds), seconds / small[visit], f"the time on {few:,}")
