"""The state of a set of limits, carried from batch to batch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.units import SECOND
from gateaudit.policies.limits import Limit
from gateaudit.replay import compiler, engine
from gateaudit.replay.algorithms.interface import (
    ALONE,
    FOREVER_US,
    IN_ORDER,
    NEVER,
    TOGETHER,
    Parameters,
    Verdict,
    algorithm_of,
)
from gateaudit.replay.algorithms.registry import BY_CODE
from gateaudit.replay.binding import Binding
from gateaudit.replay.traffic import Batch


@dataclass(frozen=True)
class Decisions:
    limit: NDArray[np.int32]
    """The position of the first limit that refuses, or -1."""
    tightest: NDArray[np.int32]
    """That of the limit with the least left, which `remaining` and `reset_us` speak of."""
    remaining: Integers
    reset_us: Integers
    wait_us: Integers
    """The delay of an admitted request, or how long a refused one should wait."""

    @property
    def limited(self) -> Flags:
        return np.asarray(self.limit != engine.ADMITTED)


def penalty_of(limit: Limit) -> dict[str, int]:
    if limit.penalty is None:
        return {}
    return {
        "penalty_us": limit.penalty.duration,
        "penalty_permille": round(limit.penalty.factor * 1000),
        "penalty_max_us": limit.penalty.max,
        "penalty_is_fixed": int(limit.penalty_kind == "fixed"),
    }


def as_stated(limit: Limit) -> list[Parameters]:
    own = algorithm_of(limit).parameters(limit)._replace(**penalty_of(limit))
    stacking = {"together": TOGETHER, "in_order": IN_ORDER, "alone": ALONE}[limit.stacking]
    own = own._replace(dry_run=int(limit.dry_run))
    return [own._replace(nodes=limit.nodes, stacking=stacking, tick_us=tick_of(limit))]


def as_meter(limit: Limit) -> list[Parameters]:
    return [algorithm_of(limit).meter(limit)._replace(tick_us=tick_of(limit))]


def tick_of(limit: Limit) -> int:
    return SECOND if limit.clock == "seconds" else 0


@dataclass(frozen=True)
class Counters:
    """One counter for each key: the subjects that use it, and each one's row of `table`."""

    table: Sequence[Parameters]
    subjects: Integers
    rows: Integers
    keys: NDArray[Any]
    zone: Sequence[int] = ()
    """Its offset from UTC, then the moment and the new offset of each change."""
    name: tuple[str | int, int] = (0, 0)
    """The shared counter or the limit's position, and which of its bounds this is."""

    def __add__(self, other: "Counters") -> "Counters":
        """For limits that share these counters."""
        table = [*self.table, *other.table]
        most = max(each.spent_at_start for each in table)
        return Counters(
            [each._replace(spent_at_start=most) for each in table],
            np.concatenate((self.subjects, other.subjects)),
            np.concatenate((self.rows, other.rows + len(self.table))),
            np.concatenate((self.keys, other.keys)),
            self.zone,
            self.name,
        )


@dataclass(frozen=True)
class Layout:
    """Where in a limiter's state the keys of some counters are."""

    counters: Counters
    key_of_subject: Integers
    """For each of the counters' subjects, a position in the two below."""
    offsets: Integers
    words: Integers
    """For each node."""


class Limiter:
    def __init__(self, counters: Iterable[Counters], requests: Integers, passes: int = 1) -> None:
        """`requests` for each subject bounds its state. `passes` is how often such work recurs."""
        table: list[Parameters] = []
        columns: list[list[Integers]] = [[np.empty(0, np.int64)] for _ in range(3)]
        self._constants: list[tuple[Integers, Integers]] = []
        self.layouts: list[Layout] = []
        size = 0
        for each in counters:
            offsets, size = self._allocate(each, requests[each.subjects], size)
            for column, values in zip(
                columns, (each.subjects, each.rows + len(table), offsets), strict=True
            ):
                column.append(values)
            offset_us, *changes = each.zone or [0]
            if offset_us or changes:
                zone_at = size if changes else 0
                table += [e._replace(offset_us=offset_us, zone_at=zone_at) for e in each.table]
                words = np.array([*changes, FOREVER_US])
                self._constants.append((size + np.arange(len(words)), words))
                size += len(words)
            else:
                table += each.table
        subjects, rows, keys = map(np.concatenate, columns)
        self.table = np.array(table, compiler.PARAMETERS_DTYPE)
        # Each counter's subjects are in order already, which makes this sort a quick merge.
        limits = self.table["limit"]
        order = np.argsort(subjects * (limits.max(initial=0) + 1) + limits[rows], kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(subjects, minlength=len(requests))))
        self.state = np.zeros(size, np.int64)
        self.arrays = (self.state, self.table, starts, rows[order], keys[order])
        self.work = int(requests[subjects].sum()) * passes
        self._write_constants()

    @staticmethod
    def bound(
        bindings: Sequence[Binding],
        requests: Integers,
        parameters_of: Callable[[Limit], list[Parameters]] = as_stated,
        *,
        passes: int = 1,
    ) -> "Limiter":
        counters: dict[object, Counters] = {}
        for binding in (each for each in bindings if each.applies.any()):
            for number, own in enumerate(_counters(binding, parameters_of)):
                name = binding.counter, number
                own = replace(own, name=name)
                counters[name] = counters[name] + own if name in counters else own
        return Limiter(counters.values(), requests, passes)

    def _allocate(self, counters: Counters, requests: Integers, start: int) -> tuple[Integers, int]:
        table = np.array(list(counters.table), compiler.PARAMETERS_DTYPE)
        first = counters.table[0]
        distinct, keys = _numbered(counters.keys)
        words = np.broadcast_to(np.int64(BY_CODE[first.algorithm].words), len(distinct))
        if BY_CODE[first.algorithm].keeps_leases:
            # A ring never needs more entries than the key's quota, nor than the key ever uses.
            quotas = np.ones(len(words), np.int64)
            np.maximum.at(quotas, keys, table["quota"][counters.rows])
            used = np.bincount(keys, requests * table["cost"][counters.rows]).astype(np.int64)
            words = words + np.minimum(quotas, used.clip(1))
        sizes = engine.HEADER_WORDS + words * first.nodes
        offsets = start + np.cumsum(sizes) - sizes
        self.layouts.append(Layout(counters, keys, offsets, words))
        return offsets[keys], start + int(sizes.sum())

    def _write_constants(self) -> None:
        for each in self.layouts:
            self.state[each.offsets + engine.NODE_WORDS] = each.words
        for places, words in self._constants:
            self.state[places] = words

    def reset(self, log_start_us: int = 0) -> None:
        self.table["log_start_us"] = log_start_us
        self.state.fill(0)
        self._write_constants()

    def decide(self, batch: Batch, outcomes: NDArray[np.int8] | None = None) -> Decisions:
        """With `outcomes`, says what the limits would do, but charges as the log says."""
        count = len(batch)
        decisions = Decisions(*np.empty((2, count), np.int32), *np.empty((3, count), np.int64))
        outcomes = np.zeros(count, np.int8) if outcomes is None else outcomes
        if not len(self.state):
            decisions.limit[:] = decisions.tightest[:] = engine.ADMITTED
            decisions.remaining[:] = engine.UNLIMITED
            decisions.reset_us[:] = decisions.wait_us[:] = 0
            return decisions
        inputs = _inputs(batch.time_us, batch.subject, batch.duration_us, outcomes)
        compiler.run(engine.decide_all, self.work, self.arrays, *inputs, *vars(decisions).values())
        return decisions

    def peek(self, limit: int, request: Batch) -> Verdict:
        """One limit's verdict on a request, with nothing charged."""
        state, table, starts, rows, keys = compiler.plain((self.state.copy(), *self.arrays[1:]))
        subject, now, duration = (
            int(each[0]) for each in (request.subject, request.time_us, request.duration_us)
        )
        entries = range(starts[subject], starts[subject + 1])
        entry = next(each for each in entries if table[rows[each]].limit == limit)
        return engine.apply_limit(
            state, keys[entry], table[rows[entry]], now, duration, engine.UNDECIDED, NEVER
        )

    def count_refusals(self, batch: Batch, refusals: Integers) -> None:
        if len(self.state):
            inputs = _inputs(batch.time_us, batch.subject, batch.duration_us)
            compiler.run(engine.count_refusals, self.work, self.arrays, *inputs, refusals)


def _inputs(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
    """numba compiles again for every mix of read-only and writable arrays, so all are alike."""
    views = [np.ascontiguousarray(each).view() for each in arrays]
    for view in views:
        view.flags.writeable = False
    return views


def _numbered(values: NDArray[Any]) -> tuple[Integers, NDArray[Any]]:
    """The distinct ones in order, and each one's position there. Small ones need no sorting."""
    if not len(values) or values.min() < 0 or values.max() > 2 * len(values):
        return np.unique(values, return_inverse=True)
    is_used = np.bincount(values) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[values]


def _counters(
    binding: Binding, parameters_of: Callable[[Limit], list[Parameters]]
) -> list[Counters]:
    subjects = np.flatnonzero(binding.applies)
    of_variant = cache(lambda variant: parameters_of(binding.variants[variant]))
    costs, cost = _numbered(binding.costs[subjects])
    pairs, rows = _numbered(binding.variant[subjects] * len(costs) + cost)
    choices = [
        [
            each._replace(limit=binding.position, cost=int(costs[pair % len(costs)]))
            for each in of_variant(pair // len(costs))
        ]
        for pair in pairs.tolist()
    ]
    keys = binding.keys[subjects]
    return [
        Counters(table, subjects, rows, keys, binding.zone) for table in zip(*choices, strict=False)
    ]
