"""Remembering results, so that pages, rules and threads share their work."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

Remembered = TypeVar("Remembered")


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_made: bool = False
    result: Any = None


class Memo:
    """Keeps the results that were used most recently. Threads that ask at once wait for one."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Remembered]) -> Remembered:
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)
        with entry.lock:
            if not entry.is_made:
                entry.result, entry.is_made = make(), True
            return cast(Remembered, entry.result)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
