"""Opening the old log and the new one."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TypeVar

Opened = TypeVar("Opened")

_SMALL_BYTES = 8 << 20


def are_small(logs: Sequence[str]) -> bool:
    """Reading such files is mostly planning, on one core. Larger ones keep every core busy."""
    paths = list(map(Path, logs))
    return bool(paths) and all(
        each.is_file() and each.stat().st_size <= _SMALL_BYTES for each in paths
    )


def enter_both(
    stack: ExitStack,
    old: AbstractContextManager[Opened],
    new: AbstractContextManager[Opened],
    *,
    at_once: bool,
) -> tuple[Opened, Opened]:
    """If both fail, the error is that of `old`."""
    if not at_once:
        return stack.enter_context(old), stack.enter_context(new)
    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(stack.enter_context, new)
        return stack.enter_context(old), later.result()
