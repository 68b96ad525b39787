"""Why one request was admitted or refused."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gateaudit.core.arrays import Integers
from gateaudit.core.errors import InputError
from gateaudit.core.sql import TRUE, Row, Sql, column, concat, literal, private
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.binding import Binding
from gateaudit.replay.charges import counted_by, follow, on_one_counter
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.replay.whatif.simulate import prepare
from gateaudit.store.hashing import hidden_form_of
from gateaudit.store.snapshot import Snapshot

MOST_EARLIER = 10
_SHOWN = "time, file, line, request_id, caller, client_ip, method, path, status"


@dataclass(frozen=True)
class Use:
    refuses: bool
    capacity: int
    used: int
    reset_us: int
    wait_us: int
    by: Batch
    """The requests that it holds, the latest last."""


@dataclass(frozen=True)
class LimitState:
    """One limit, just before the request."""

    limit: str
    settings: str
    refuses: bool
    capacity: int
    used: int
    reset_s: float
    earlier: list[Row]
    """The latest of the requests that used it up."""


@dataclass(frozen=True)
class Explanation:
    request: Row
    limited: bool
    limit: str | None
    wait_s: float
    """The delay if admitted, or how long to wait before a retry."""
    limits: list[LimitState]
    unchecked: list[str]


def find_request(snapshot: Snapshot, reference: str) -> int:
    """`FILE:LINE`, where the end of the file's path is enough, or a request id."""
    file, _, line = reference.rpartition(":")
    hidden = hidden_form_of(snapshot.manifest.hash_key, reference)
    tests = [column("request_id").is_in([private(reference), hidden])]
    if line.isdecimal() and len(line) < 19:
        tests += [column("line").eq(int(line)) & test for test in _file_tests(file)]
    for test in tests:
        found = snapshot.database.rows(
            f"SELECT id, file FROM traffic WHERE {test} ORDER BY time_us, id LIMIT 5"
        )
        if len({each["file"] for each in found}) > 1 and test is not tests[0]:
            files = ", ".join(sorted({each["file"] for each in found}))
            raise InputError(f"{reference} could be in {files}: give more of the path")
        if found:
            return int(found[0]["id"])
    raise InputError(f"no request is at {reference} or has that id: give FILE:LINE or a request id")


def _file_tests(file: str) -> list[Sql]:
    stored, name = concat("/", column("file")), file.removeprefix("./")
    either_ends_alike = stored.ends_with(f"/{name}") | literal(name).ends_with(stored)
    return [column("file").eq(file), either_ends_alike if name else TRUE]


class Moment:
    """The limits just before one request. With `as_logged`, they counted what the log served."""

    def __init__(
        self, traffic: Traffic, bindings: list[Binding], request: int, *, as_logged: bool = False
    ) -> None:
        own_row = f"SELECT subject FROM {traffic.numbered} WHERE id = {request}"
        self.subject: int = traffic.view.database.row(own_row)["subject"]
        self.applying = [each for each in bindings if each.applies[self.subject]]
        self.limiter = Limiter.bound(bindings, traffic.requests)
        self._bindings = bindings
        self._counted: dict[int, Batch] = {}
        for batch in traffic.batches():
            at = np.flatnonzero(batch.id == request)
            earlier = batch[: at[0]] if len(at) else batch
            decide = partial(follow, self.limiter, traffic) if as_logged else self.limiter.decide
            refusers = decide(earlier).limit
            for each in self.applying:
                self._keep(each, earlier, refusers, int(batch.time_us[at[0] if len(at) else -1]))
            if len(at):
                self.request = batch[at]
                break

    def limit_of(self, binding: Binding) -> Limit:
        """With this caller's override."""
        return binding.variants[int(binding.variant[self.subject])]

    def use_of(self, binding: Binding) -> Use:
        capacity = self.limit_of(binding).capacity or 0
        admitted, remaining, reset_us, wait_us = self.limiter.peek(binding.position, self.request)
        used, counted = capacity - min(remaining, capacity), self._counted[binding.position]
        costs = self._costs(binding, counted)
        later = np.cumsum(costs[::-1])[::-1] - costs
        return Use(not admitted, capacity, used, reset_us, wait_us, counted[later < used])

    def _costs(self, binding: Binding, requests: Batch) -> Integers:
        shared = on_one_counter(self._bindings, binding)
        return np.asarray(sum((e.costs * e.applies)[requests.subject] for e in shared))

    def _keep(self, own: Binding, earlier: Batch, refusers: NDArray[np.int32], now_us: int) -> None:
        """As many of the requests on this request's counter as it could still hold."""
        counted = counted_by(on_one_counter(self._bindings, own), earlier, refusers)
        counted &= own.keys[earlier.subject] == own.keys[self.subject]
        counted &= self._costs(own, earlier) > 0
        kept = Batch.concat([self._counted.get(own.position, earlier[:0]), earlier[counted]])
        if algorithm_of(own.limit).family == "parallel":
            kept = kept[kept.time_us + kept.duration_us > now_us]
        self._counted[own.position] = kept[-(self.limit_of(own).capacity or 1) :]


def explain(snapshot: Snapshot, policy: Policy, request: int) -> Explanation:
    traffic, bindings = prepare(snapshot, policy)
    moment = Moment(traffic, bindings, request)
    states = [_state(traffic, moment.limit_of(e), moment.use_of(e)) for e in moment.applying]
    decision = moment.limiter.decide(moment.request)
    return Explanation(
        request=_requests(traffic, moment.request.id)[0],
        limited=bool(decision.limited[0]),
        limit=bindings[decision.limit[0]].limit.name if decision.limited[0] else None,
        wait_s=int(decision.wait_us[0]) / 1e6,
        limits=states,
        unchecked=[each.limit.name for each in bindings if each.unchecked[moment.subject]],
    )


def _state(traffic: Traffic, limit: Limit, use: Use) -> LimitState:
    earlier = _requests(traffic, use.by.id[-MOST_EARLIER:])
    return LimitState(
        limit.name,
        limit.describe(),
        use.refuses,
        use.capacity,
        use.used,
        use.reset_us / 1e6,
        earlier,
    )


def _requests(traffic: Traffic, ids: Integers) -> list[Row]:
    view = traffic.view
    return view.database.rows(
        f"SELECT {_SHOWN} FROM {view} WHERE {view['id'].is_in(ids.tolist())} ORDER BY time_us, id"
    )
