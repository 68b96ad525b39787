"""Arrays with a value for each request. Long ones are temporary files, mapped into memory."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gateaudit.core.errors import StoreError

STEP = 1 << 20
"""So many values of an array are worked on at once."""


class Spool:
    def __init__(self, length: int) -> None:
        self._length, self._maps = length, list[mmap.mmap]()

    def zeros(self, kind: DTypeLike) -> NDArray[Any]:
        if self._length <= STEP:
            return np.zeros(self._length, kind)
        try:
            with tempfile.TemporaryFile(prefix="gateaudit-") as file:
                # A full disk under a file with holes would kill the process at some later write.
                for start in range(0, self._length, STEP):
                    file.write(np.zeros(min(STEP, self._length - start), kind).data)
                file.flush()
                self._maps.append(mmap.mmap(file.fileno(), 0))
        except OSError as failure:
            raise StoreError(
                f"cannot write to {tempfile.gettempdir()}: {failure.strerror or failure}. "
                "Set TMPDIR to a folder with more room, or narrow the range"
            ) from None
        return np.frombuffer(self._maps[-1], kind)

    def release(self) -> None:
        """What has been touched no longer takes this process's memory. No value is lost."""
        for each in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():
            each.madvise(mmap.MADV_DONTNEED)

    def steps(self) -> Iterator[slice]:
        for start in range(0, self._length, STEP):
            yield slice(start, start + STEP)
            self.release()
