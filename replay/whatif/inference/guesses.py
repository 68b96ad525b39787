"""Candidate policies, each judged by a real replay of the whole log."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gateaudit.policies.limits import Limit
from gateaudit.policies.match import Match
from gateaudit.policies.model import Policy
from gateaudit.replay.binding import bind
from gateaudit.replay.limiter import Limiter
from gateaudit.replay.traffic import Traffic
from gateaudit.replay.whatif.simulate import Agreement

GOOD_ERROR_SHARE = 0.06
"""Of the rarer outcome. A search stops below this, if it also gets `_GOOD_AGREEMENT`."""
_GOOD_AGREEMENT = 0.993
_EXPECTED_GUESSES = 200


@dataclass(frozen=True)
class Guess:
    policy: Policy
    agreement: Agreement


class Guesses:
    def __init__(self, traffic: Traffic, blank: Policy) -> None:
        self.traffic, self.blank = traffic, blank
        self.refusals = np.zeros(len(traffic.requests), np.int64)
        """Of each subject."""
        for batch in traffic.batches():
            np.add.at(self.refusals, batch.subject[batch.observed], 1)
        self.telling = min(int(self.refusals.sum()), traffic.total - int(self.refusals.sum()))
        """Requests with the rarer outcome: what refusing nothing, or everything, gets wrong."""
        self.noise = max(2, 0.01 * self.telling)
        self._known: dict[str, Guess] = {}

    def policy_of(self, limits: Iterable[Limit]) -> Policy:
        named: list[Limit] = []
        for limit in limits:
            name = "global" if limit.key == ("global",) else f"per-{'-'.join(limit.key)}"
            name += f"-{len(named) + 1}" if any(each.name == name for each in named) else ""
            named.append(limit.model_copy(update={"name": name}))
        return self.blank.with_limits(*named, name="inferred")

    def add(self, policy: Policy) -> Guess:
        if policy.limits_key not in self._known:
            self._known[policy.limits_key] = self.judged(policy)
        return self._known[policy.limits_key]

    def judged(self, policy: Policy) -> Guess:
        limiter, agreement = self.limiter(policy), Agreement()
        for batch in self.traffic.batches():
            agreement.add(batch, limiter.decide(batch).limited)
        return Guess(policy, agreement)

    def limiter(self, policy: Policy) -> Limiter:
        bindings = bind(self.traffic, policy)
        return Limiter.bound(bindings, self.traffic.requests, passes=_EXPECTED_GUESSES)

    def is_good(self, guess: Guess) -> bool:
        agreement = guess.agreement
        is_close = agreement.errors <= GOOD_ERROR_SHARE * self.telling
        return is_close and (agreement.share or 0) >= _GOOD_AGREEMENT

    @property
    def has_a_good_one(self) -> bool:
        return any(map(self.is_good, self._known.values()))

    def cost(self, guess: Guess) -> float:
        """Each further limit, override or oddity has a price, since any explains a little noise."""
        limits = guess.policy.limits
        oddities = sum(
            (e.match != Match())
            + (e.clock != "exact")
            + (e.stacking != "together")
            + bool(e.penalty)
            for e in limits
        )
        extras = len(limits) - 1 + (len(guess.policy.callers) + oddities) / 4
        return guess.agreement.errors + extras * self.noise

    def ranked(self) -> list[Guess]:
        return sorted(self._known.values(), key=self.cost)
