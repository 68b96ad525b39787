"""How large the next block should be.

Blocks are small for a modest log, so that it uses every core. Otherwise they are as large as memory
allows, since each takes up to a tenth of a second to plan.
"""

import math

_LEAST_BLOCKS = 4
_LEAST_BYTES, _MOST_BYTES = 4 << 20, 64 << 20
_MOST_BYTES_OF_ALL_THREADS = 256 << 20
_MOST_RECORDS = 200_000
_SLACK = 0.2
"""Blocks may be this much larger, if that saves one."""


class BlockSizes:
    def __init__(self, expected_bytes: int, threads: int) -> None:
        self._expected_bytes, self._threads = expected_bytes, threads
        self._bytes = self._records = self._blocks = self._bytes_in_blocks = 0

    def note_read(self, size: int, records: int) -> None:
        self._bytes += size
        self._records += records

    def note_block(self, size: int) -> None:
        self._blocks += 1
        self._bytes_in_blocks += size

    @property
    def next_bytes(self) -> int:
        by_records = _MOST_RECORDS * self._bytes / max(self._records, 1)
        most = max(min(_MOST_BYTES, _MOST_BYTES_OF_ALL_THREADS / self._threads, by_records), 1)
        if self._bytes > self._expected_bytes:
            # The size of a pipe or of an archive's content shows only in reading it.
            share = self._bytes / _LEAST_BLOCKS
        else:
            left = self._expected_bytes - self._bytes_in_blocks
            count = max(self._blocks + math.ceil(left / most - _SLACK), _LEAST_BLOCKS)
            # Every thread gets as many, so that none sits idle at the end.
            count += -count % self._threads
            share = left / max(count - self._blocks, 1)
        return int(min(max(share, _LEAST_BYTES), most * (1 + _SLACK)))
