"""Why one request was admitted or refused."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags, Integers
from gateaudit.core.errors import InputError
from gateaudit.core.sql import TRUE, Row, Sql, column, concat, literal, private
from gateaudit.policies.model import Policy
from gateaudit.replay.binding import Binding
from gateaudit.replay.engine import ADMITTED
from gateaudit.replay.limiter import Limiter, as_stated
from gateaudit.replay.traffic import Batch, Traffic
from gateaudit.replay.whatif.simulate import prepare
from gateaudit.store.hashing import hidden_form_of
from gateaudit.store.snapshot import Snapshot

MOST_EARLIER = 10
_SHOWN = "time, file, line, request_id, caller, client_ip, method, path, status"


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


def explain(snapshot: Snapshot, policy: Policy, request: int) -> Explanation:
    traffic, bindings = prepare(snapshot, policy)
    own_row = f"SELECT subject FROM {traffic.numbered} WHERE id = {request}"
    subject = traffic.view.database.row(own_row)["subject"]
    applying = [each for each in bindings if each.applies[subject]]
    limiter = Limiter.bound(bindings, traffic.requests)
    charged = {each.position: np.empty(0, np.int64) for each in applying}
    for batch in traffic.batches():
        at = np.flatnonzero(batch.id == request)
        earlier = batch[: at[0]] if len(at) else batch
        refusers = limiter.decide(earlier).limit
        for each in applying:
            name = each.limit.counter
            shared = [b for b in bindings if b.limit.counter == name] if name else [each]
            counted = np.logical_or.reduce([_charged(b, earlier, refusers) for b in shared])
            same = each.keys[earlier.subject] == each.keys[subject]
            ids = np.concatenate((charged[each.position], earlier.id[same & counted]))
            charged[each.position] = ids[-MOST_EARLIER:]
        if len(at):
            target = batch[at]
            break
    states = [_state(traffic, limiter, each, target, charged[each.position]) for each in applying]
    decision = limiter.decide(target)
    return Explanation(
        request=_requests(traffic, target.id)[0],
        limited=bool(decision.limited[0]),
        limit=bindings[decision.limit[0]].limit.name if decision.limited[0] else None,
        wait_s=int(decision.wait_us[0]) / 1e6,
        limits=states,
        unchecked=[each.limit.name for each in bindings if each.unchecked[subject]],
    )


def _charged(binding: Binding, requests: Batch, refusers: NDArray[np.int32]) -> Flags:
    """Those that this limit counted, given the first limit that refused each."""
    limit, position = binding.limit, binding.position
    counts_refused = bool(as_stated(limit)[0].counts_refused)
    counted = (refusers == ADMITTED) | (counts_refused & (refusers == position))
    if counts_refused or limit.stacking != "together":
        counted |= refusers > position
        counted |= (limit.stacking != "in_order") & (refusers < position)
    return np.asarray(counted & binding.applies[requests.subject])


def _state(
    traffic: Traffic, limiter: Limiter, binding: Binding, target: Batch, charged: Integers
) -> LimitState:
    subject = int(target.subject[0])
    limit = binding.variants[binding.variant[subject]]
    admitted, remaining, reset_us, _ = limiter.peek(binding.position, target)
    capacity = limit.capacity or 0
    used = capacity - min(remaining, capacity)
    count = -(-used // max(int(binding.costs[subject]), 1))
    earlier = _requests(traffic, charged[len(charged) - min(count, len(charged)) :])
    return LimitState(
        limit.name, limit.describe(), not admitted, capacity, used, reset_us / 1e6, earlier
    )


def _requests(traffic: Traffic, ids: Integers) -> list[Row]:
    view = traffic.view
    return view.database.rows(
        f"SELECT {_SHOWN} FROM {view} WHERE {view['id'].is_in(ids.tolist())} ORDER BY time_us, id"
    )
