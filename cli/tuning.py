"""Settings for a process that runs one command and ends. A library's caller keeps its own."""

import ctypes
import gc
import os
import sys
from importlib.abc import MetaPathFinder
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class _WithoutPandas(MetaPathFinder):
    """pyarrow imports pandas if it can. No command needs it, and it would double a short run."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def tune_for_one_run() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    # Importing makes many objects and little garbage.
    gc.set_threshold(1_000_000)
    # Nothing here does linear algebra, yet NumPy's idle threads would spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow would reserve a gigabyte up front, which counts against a `ulimit`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    # Each block needs the memory that the one before it freed, so Arrow should keep it a while.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    # So should glibc: having the kernel clear fresh pages takes a tenth of an ingest.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_ARENA_MAX, 2 * (os.cpu_count() or 1))
