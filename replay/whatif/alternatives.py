"""The usual ways in which a gateway differs from its policy, or counts other than was meant."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from gateaudit.core.sql import column, literal, select, sql, when
from gateaudit.policies.consistency import mistakes_in
from gateaudit.policies.limiters import profiles
from gateaudit.policies.limits import Limit
from gateaudit.policies.match import Match
from gateaudit.policies.model import Policy
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.algorithms.registry import ALGORITHMS, in_family
from gateaudit.replay.whatif.simulate import Simulation

_MOST_LIMITS = 5
_PREFLIGHT = Match(method=("OPTIONS",))
_PRIVATE = r"^(?:10\.|127\.|192\.168\.|172\.(?:1[6-9]|2\d|3[01])\.|f[cd]..:|::1$)"

Changes = Callable[[Limit], dict[str, Any] | None]


@dataclass(frozen=True)
class Alternative:
    policy: Policy
    text: str
    topic: str = ""
    addresses: str = ""
    """The column that stands in for the client's address."""


def other_readings(simulation: Simulation) -> Iterator[Alternative]:
    """For a replay that disagrees with the log. Of two that fit alike, the earlier is shown."""
    policy, facts = simulation.policy, _facts(simulation)
    if facts["forwarded"]:
        forged = "the gateway may key on the first X-Forwarded-For entry, which clients can forge"
        yield Alternative(policy, forged, addresses="claimed_ip")
        proxied = "the gateway may trust one more proxy's X-Forwarded-For: raise --trusted-proxies"
        yield Alternative(policy, proxied, addresses="forwarded_ip")
    if facts["preflights"]:
        yield from _changed(policy, _without_preflights, "preflights (OPTIONS) may not be counted")
        yield from _changed(policy, _with_preflights, "preflights (OPTIONS) may be counted too")
    if facts["tokens"] > facts["subjects"]:
        text = "each rotating token may have a counter of its own: set `key: token`"
        yield from _changed(policy, _rekeyed("caller", "token"), text)
    for prefix in (64, 56, 48, 128) if facts["ipv6"] else ():
        text = f"IPv6 addresses may be grouped: set `ipv6_prefix: {prefix}`"
        yield from _changed(policy, _grouped(prefix), text)
    for binding in simulation.bindings[:_MOST_LIMITS]:
        if binding.applies.any():
            yield from _of_one_limit(policy, binding.limit)
    for stacking in ("together", "in_order", "alone") if policy.active_limits[1:] else ():
        text = f"the limits may stack otherwise: set `stacking: {stacking}`"
        yield from _changed(policy, _always(stacking=stacking), text)
    for name in profiles():
        text = f"the limiter may be another: set `like: {name}`"
        yield from _changed(policy, _like(name), text)


def side_effects(simulation: Simulation) -> Iterator[Alternative]:
    """For a replay that is right: what makes the limit count other than its owner would expect."""
    policy, facts = simulation.policy, _facts(simulation)
    if facts["behind_a_proxy"] > facts["proxies"]:
        text = (
            f"{facts['behind_a_proxy']:,} clients in X-Forwarded-For are counted as the "
            f"{facts['proxies']:,} private address of a proxy: with --trusted-proxies "
            "raised by one, here and in the gateway"
        )
        yield Alternative(policy, text, "proxy", "forwarded_ip")
    if facts["preflights"]:
        text = f"{facts['preflights']:,} requests are preflights (OPTIONS): without them"
        yield from _changed(policy, _without_preflights, text, "preflights")
    if facts["tokens"] > facts["subjects"]:
        text = f"{facts['subjects']:,} callers hold {facts['tokens']:,} tokens: with `key: caller`"
        yield from _changed(policy, _rekeyed("token", "caller"), text, "tokens")
    if facts["ipv6"] and all(each.ipv6_prefix > 64 for each in policy.active_limits):
        text = "one client can use many IPv6 addresses: with `ipv6_prefix: 64`"
        yield from _changed(policy, _grouped(64), text, "ipv6")


def _facts(simulation: Simulation) -> dict[str, int]:
    view, limits = simulation.view, simulation.policy.active_limits
    by_address = literal(any("ip" in each.key for each in limits))
    address, forwarded = when(by_address, view["client_ip"]), when(by_address, view["forwarded_ip"])
    is_proxied = forwarded.is_not_null() & address.matches(_PRIVATE)
    is_named = view["token"].is_not_null() & view["caller_kind"].eq("name")
    counted = {
        "forwarded": forwarded,
        "proxies": when(is_proxied, address),
        "behind_a_proxy": when(is_proxied, forwarded),
        "ipv6": when(address.contains(":"), True),
        "tokens": when(is_named, view["token"]),
        "subjects": when(is_named, column("caller_id")),
    }
    counts = {name: sql("count(DISTINCT {})", each) for name, each in counted.items()}
    counts["preflights"] = sql("count({})", when(view["method"].eq("OPTIONS"), True))
    return view.database.row(select(counts, view))


def _changed(policy: Policy, changes: Changes, text: str, topic: str = "") -> Iterator[Alternative]:
    """Nothing, if the changes alter no limit or do not fit one."""
    try:
        limits = [e.edited(ALGORITHMS, **own) if (own := changes(e)) else e for e in policy.limits]
        candidate = policy.with_limits(*limits)
    except ValidationError:
        return
    if candidate.limits_key != policy.limits_key and not any(mistakes_in(candidate)):
        yield Alternative(candidate, text, topic)


def _always(**changes: Any) -> Changes:
    return lambda _: changes


def _like(name: str) -> Changes:
    return lambda limit: {"like": name, "status": limit.status} if limit.quota else None


def _rekeyed(old: str, new: str) -> Changes:
    return lambda limit: {"key": [new if each == old else each for each in limit.key]}


def _grouped(prefix: int) -> Changes:
    return lambda limit: {"ipv6_prefix": prefix} if limit.reads_addresses else None


def _without_preflights(limit: Limit) -> dict[str, Any]:
    return {"match": Match.model_construct(any=(limit.match,), exclude=_PREFLIGHT)}


def _with_preflights(limit: Limit) -> dict[str, Any] | None:
    match, excluded = limit.match, limit.match.exclude
    if match.method:
        return {"match": match.model_copy(update={"method": (*match.method, "OPTIONS")})}
    if excluded is None or _PREFLIGHT not in (excluded, *excluded.any):
        return None
    others = tuple(each for each in excluded.any if each != _PREFLIGHT)
    return {"match": match.model_copy(update={"exclude": Match(any=others) if others else None})}


def _of_one_limit(policy: Policy, limit: Limit) -> Iterator[Alternative]:
    def changed(text: str, **changes: Any) -> Iterator[Alternative]:
        return _changed(policy, lambda e: changes if e is limit else None, f"'{limit.name}' {text}")

    anchor = "first_request" if limit.anchor != "first_request" else "clock"
    yield from changed(f"may have the other window anchor, {anchor}", anchor=anchor)
    for key in (["caller"], ["ip"], ["global"], ["caller", "route"]):
        yield from changed(f"may have the wrong key, and count by {' and '.join(key)}", key=key)
    for nodes in range(2, 5) if limit.nodes == 1 else ():
        yield from changed(f"may be counted separately on {nodes} nodes", nodes=nodes)
    family = algorithm_of(limit).family
    # Buckets differ in their default burst, so only one that states its burst can be compared.
    for each in in_family(family) if family != "bucket" or limit.burst else ():
        yield from changed(f"may use the algorithm {each}", algorithm=each.name)
