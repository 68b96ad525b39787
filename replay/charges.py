"""Following a log's own outcomes, to tell which limit refused a request and what each counted."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gateaudit.core.arrays import Flags
from gateaudit.core.sql import Sql
from gateaudit.policies.view import View
from gateaudit.replay import engine
from gateaudit.replay.binding import Binding
from gateaudit.replay.limiter import Decisions, Limiter, as_stated
from gateaudit.replay.traffic import Batch, Traffic, with_past
from gateaudit.store.schema import DRY_RUN

UNEXPLAINED = -2
"""In place of a limit's position: the log shows a refusal, yet every limit had room."""

_OUTCOME = "logged outcome"


def logged_traffic(view: View, extra: Mapping[str, Sql] | None = None) -> Traffic:
    """It knows the outcome of every request, also of those that are not reported."""
    wide = with_past(view)
    # In a dry run the limiter counts as if it had refused.
    refused = (wide.refused | wide["refused_by"].eq(DRY_RUN)).is_true()
    return Traffic.for_limits(view, view.policy.active_limits, {_OUTCOME: refused, **(extra or {})})


def follow(limiter: Limiter, traffic: Traffic, batch: Batch) -> Decisions:
    """Charges as the log says. A replay would drift from the gateway after one wrong decision."""
    refused = traffic.flags(_OUTCOME)[batch.subject]
    found = limiter.decide(batch, np.where(refused, engine.REFUSED, engine.SERVED).astype(np.int8))
    found.limit[refused & ~found.limited] = UNEXPLAINED
    found.limit[~refused] = engine.ADMITTED
    return found


def on_one_counter(bindings: Sequence[Binding], own: Binding) -> list[Binding]:
    name = own.limit.counter
    return [each for each in bindings if name and each.limit.counter == name] or [own]


def counted_by(shared: Sequence[Binding], requests: Batch, refusers: NDArray[np.int32]) -> Flags:
    """Those that the limits of one counter counted, given the first limit that refused each."""
    return np.asarray(np.logical_or.reduce([_counted(e, requests, refusers) for e in shared]))


def _counted(binding: Binding, requests: Batch, refusers: NDArray[np.int32]) -> Flags:
    limit, position = binding.limit, binding.position
    counts_refused = bool(as_stated(limit)[0].counts_refused)
    counted = (refusers == engine.ADMITTED) | (counts_refused & (refusers == position))
    if counts_refused or limit.stacking != "together":
        counted |= refusers > position
        counted |= (limit.stacking != "in_order") & (refusers < position)
    return np.asarray(counted & binding.applies[requests.subject])
