"""Compiling a loop with numba. It is imported late, since that takes most of a second."""

from collections.abc import Callable
from typing import Any

_OPTIONS = {"error_model": "numpy", "nogil": True}
# Without reference counting, passing arrays around costs nothing.
INLINED = {"forceinline": True, "_nrt": False, "error_model": "numpy"}


def jit(loop: Callable[..., Any]) -> Callable[..., Any]:
    import numba

    compiled: Callable[..., Any]
    try:
        compiled = numba.njit(loop, cache=True, **_OPTIONS)
    except RuntimeError:
        # Neither the package's folder nor the home folder can hold the cache.
        compiled = numba.njit(loop, **_OPTIONS)
    return compiled
