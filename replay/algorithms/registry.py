"""Every algorithm, under the name that policies use."""

from typing import Any

from gateaudit.policies.limits import Limit
from gateaudit.replay.algorithms.concurrency import CONCURRENCY
from gateaudit.replay.algorithms.fixed_window import FIXED_WINDOW
from gateaudit.replay.algorithms.haproxy import HAPROXY
from gateaudit.replay.algorithms.interface import Algorithm, Arithmetic
from gateaudit.replay.algorithms.nginx import NGINX
from gateaudit.replay.algorithms.sliding_counter import SLIDING_COUNTER
from gateaudit.replay.algorithms.sliding_log import SLIDING_LOG
from gateaudit.replay.algorithms.token_bucket import TOKEN_BUCKET
from gateaudit.replay.algorithms.traefik import TRAEFIK
from gateaudit.replay.algorithms.unphased_window import UNPHASED_WINDOW

ALGORITHMS: dict[str, Algorithm] = {
    each.name: each
    for each in (
        FIXED_WINDOW,
        SLIDING_LOG,
        SLIDING_COUNTER,
        TOKEN_BUCKET,
        NGINX,
        TRAEFIK,
        HAPROXY,
        CONCURRENCY,
    )
}
BY_CODE: dict[int, Arithmetic] = {
    each.code: each for each in (*ALGORITHMS.values(), UNPHASED_WINDOW)
}
"""All that the engine can run."""


def in_family(family: str) -> list[Algorithm]:
    return [each for each in ALGORITHMS.values() if each.family == family]


def new_limit(**keys: Any) -> Limit:
    return Limit.model_validate(keys, context=ALGORITHMS)
