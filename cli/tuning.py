"""Settings for a process that runs one command and ends. The Python API applies none."""

import gc
import os
import sys


class _WithoutPandas:
    """pyarrow would import pandas, which no command needs. That adds a sixth to a short run."""

    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def tune_for_one_run() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    # Importing makes many objects and little garbage, so searching them for cycles is wasted.
    gc.set_threshold(1_000_000)
    # Nothing here does linear algebra, yet NumPy's idle threads would spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow would reserve a gigabyte up front, which counts against a `ulimit`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "256MiB")
    # glibc hands memory back to the system, only to ask again for the next chunk of a log. After
    # freeing one large piece it keeps that much.
    bytes(30 << 20)
    # Each block needs the memory that the one before it freed, so Arrow should keep it a while.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
