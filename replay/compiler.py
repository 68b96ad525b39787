"""Running a loop as plain Python or through numba, whichever finishes sooner."""

import hashlib
import inspect
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from gateaudit.core.jit import INLINED, jit
from gateaudit.replay import engine
from gateaudit.replay.algorithms import interface, leases
from gateaudit.replay.algorithms.interface import Decide, Parameters, State, Verdict
from gateaudit.replay.algorithms.registry import BY_CODE

# Loading numba and its cache takes about as long as this many decisions in Python.
COMPILE_FROM_DECISIONS = 300_000
PARAMETERS_DTYPE = np.dtype([(name, np.int64) for name in Parameters._fields])
_MODULES = (
    interface,
    leases,
    engine,
    *(sys.modules[e.decide.__module__] for e in BY_CODE.values()),
)

Outcome = TypeVar("Outcome")

_compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
_lock = threading.Lock()


def run(loop: Callable[..., Outcome], expected_decisions: int, *arguments: Any) -> Outcome:
    """`expected_decisions` is the size of the whole job that this call is part of."""
    if expected_decisions >= COMPILE_FROM_DECISIONS or loop in _compiled:
        return compiled(loop)(*arguments)
    return loop(*map(plain, arguments))


def plain(argument: Any) -> Any:
    """Python integers are quicker to work with than NumPy's, one at a time."""
    if isinstance(argument, tuple):
        return tuple(map(plain, argument))
    if not isinstance(argument, np.ndarray):
        return argument
    if argument.dtype == PARAMETERS_DTYPE:
        return [Parameters(*row) for row in argument.tolist()]
    return argument.data


def _digest_of_sources() -> str:
    sources = "".join(map(inspect.getsource, _MODULES))
    return hashlib.sha256(sources.encode()).hexdigest()[:12]


def _register_functions() -> None:
    """Lets compiled loops call the engine's and the algorithms' functions."""
    from numba.extending import overload, register_jitable

    inlined = register_jitable(**INLINED)
    for module in _MODULES:
        _register_helpers(module, engine.dispatch)
    *others, last = BY_CODE.values()
    chain = last.decide
    for each in reversed(others):
        chain = inlined(_either(each.code, each.decide, chain))
    overload(engine.dispatch, jit_options=INLINED, strict=False)(lambda *_: chain)


def _register_helpers(module: ModuleType, but: object) -> None:
    from numba.extending import register_jitable

    for function in vars(module).values():
        is_own = inspect.isfunction(function) and function.__module__ == module.__name__
        if is_own and function is not but:
            register_jitable(**INLINED)(function)


def _either(code: int, own: Decide, others: Decide) -> Decide:
    """One link of an if-else chain over the algorithms, which numba inlines whole."""

    def decide(
        state: State,
        at: int,
        size: int,
        parameters: Parameters,
        now: int,
        duration: int,
        charge: int,
    ) -> Verdict:
        if parameters.algorithm == code:
            return own(state, at, size, parameters, now, duration, charge)
        return others(state, at, size, parameters, now, duration, charge)

    return decide


def compiled(loop: Callable[..., Outcome]) -> Callable[..., Outcome]:
    with _lock:
        if not _compiled:
            _register_functions()
        if loop not in _compiled:
            if (module := sys.modules[loop.__module__]) not in _MODULES:
                _register_helpers(module, loop)
            # numba's cache watches only the loop's own file, and would keep a changed algorithm.
            loop.__qualname__ = f"{loop.__name__}_{_digest_of_sources()}"
            _compiled[loop] = jit(loop)
        return _compiled[loop]
