"""Dividing a large replay into shares that do not affect each other, to hold one at a time."""

from collections.abc import Sequence

import numpy as np

from gateaudit.core.arrays import Flags
from gateaudit.core.dictionaries import Codes
from gateaudit.replay.binding import Binding
from gateaudit.replay.traffic import Traffic

SHARE_REQUESTS = 1_000_000


def independent_shares(traffic: Traffic, bindings: Sequence[Binding]) -> list[Flags]:
    """The subjects of each. No client, and no counter of a limit, is in two of them."""
    clients, everyone = traffic.clients[0], np.ones(len(traffic.requests), bool)
    if traffic.requests.sum() <= SHARE_REQUESTS:
        return [everyone]
    counters: dict[object, tuple[Codes, Flags]] = {}
    for each in bindings:
        so_far = counters.get(each.counter, (None, False))[1]
        counters[each.counter] = each.keys, each.applies | so_far
    group, before = clients.astype(np.int64), -1
    # Whoever shares a counter or a client takes the lowest number among them, until none changes.
    while before != (before := int(group.sum())):
        for keys, applies in (*counters.values(), (clients, everyone)):
            lowest = np.full(keys.max() + 1, len(group))
            np.minimum.at(lowest, keys[applies], group[applies])
            group[applies] = lowest[keys[applies]]
    requests = np.bincount(group, traffic.requests)
    share = ((np.cumsum(requests) - requests) // SHARE_REQUESTS)[group]
    return [share == each for each in np.unique(share)]
