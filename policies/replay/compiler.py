"""Running a loop as plain Python or through numba, whichever finishes sooner."""

import hashlib
import inspect
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gateaudit.policies.replay import engine, interface, leases
from gateaudit.policies.replay.interface import Settings

# Loading numba and its cache takes about as long as this many decisions in Python.
COMPILE_FROM_DECISIONS = 300_000
SETTINGS_DTYPE = np.dtype([(name, np.int64) for name in Settings._fields])
_MODULES = (interface, leases, engine, *engine.ALGORITHMS.values())
_OPTIONS = {"error_model": "numpy", "nogil": True}

_compiled: dict[Callable[..., None], Callable[..., None]] = {}
_lock = threading.Lock()


def run(loop: Callable[..., None], expected_decisions: int, *arguments: Any) -> None:
    """`expected_decisions` is the size of the whole job that this call is part of."""
    if expected_decisions >= COMPILE_FROM_DECISIONS or loop in _compiled:
        compiled(loop)(*arguments)
    else:
        loop(*map(plain, arguments))


def plain(argument: Any) -> Any:
    """Python integers are quicker to work with than NumPy's, one at a time."""
    if isinstance(argument, tuple):
        return tuple(map(plain, argument))
    if not isinstance(argument, np.ndarray):
        return argument
    if argument.dtype == SETTINGS_DTYPE:
        return [Settings(*row) for row in argument.tolist()]
    return argument.data


def _digest_of_sources() -> str:
    sources = "".join(map(inspect.getsource, _MODULES))
    return hashlib.sha256(sources.encode()).hexdigest()[:12]


def compiled(loop: Callable[..., None]) -> Callable[..., None]:
    import numba
    from numba.extending import register_jitable

    with _lock:
        if not _compiled:
            for module in _MODULES:
                for function in vars(module).values():
                    if inspect.isfunction(function) and function.__module__ == module.__name__:
                        # Without reference counting, passing arrays around costs nothing.
                        register_jitable(forceinline=True, _nrt=False, error_model="numpy")(
                            function
                        )
        if loop not in _compiled:
            # numba's cache watches only the loop's own file, and would keep a changed algorithm.
            loop.__qualname__ = f"{loop.__name__}_{_digest_of_sources()}"
            try:
                _compiled[loop] = numba.njit(loop, cache=True, **_OPTIONS)
            except RuntimeError:
                # Neither the package's folder nor the home folder can hold the cache.
                _compiled[loop] = numba.njit(loop, **_OPTIONS)
        return _compiled[loop]
