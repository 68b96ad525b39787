"""Traefik's routers and middlewares as limits. Each router counts on its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gateaudit.core.nginx_config import Read
from gateaudit.core.units import DAY, SECOND, Rate
from gateaudit.policies.gateways.building import (
    TURNED_AWAY,
    equals,
    in_networks,
)
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    apart,
    both,
    negated,
    spared,
)
from gateaudit.policies.gateways.imported import Edit, Imported, ImportedLimit, tie
from gateaudit.policies.gateways.rates import go_duration, go_microseconds
from gateaudit.policies.gateways.traefik.providers import from_kubernetes, from_labels
from gateaudit.policies.gateways.traefik.rules import condition_of
from gateaudit.policies.gateways.tree import Node
from gateaudit.policies.gateways.values import (
    METHOD,
    InexpressibleError,
    Subject,
    ValueTest,
    header,
)
from gateaudit.policies.limits import Limit

_LIMITERS = ("rateLimit", "inFlightReq")
_MOST_CHAINED = 200


def is_traefik(documents: Sequence[Node]) -> bool:
    def speaks_of_it(node: Node) -> bool:
        return any(
            re.match(r"(?i)traefik\.(?:http|io|containo)", e) for e in (node.text, *node.pairs)
        )

    return any(
        each["http"]["middlewares"]
        or each["http"]["routers"]
        or each["entryPoints"]
        or any(map(speaks_of_it, each.walk()))
        for each in documents
    )


@dataclass(eq=False)
class _Router:
    name: str
    node: Node
    rule: Condition
    chain: list[str]
    """Its middlewares in the order in which they run."""

    @property
    def priority(self) -> int:
        stated = self.node["priority"].text
        return int(stated) if re.fullmatch(r"-?[1-9]\d*", stated) else len(self.node["rule"].text)

    @property
    def doors(self) -> set[str]:
        return set(self.node["entryPoints"].texts)

    @property
    def has_tls(self) -> bool:
        return "tls" in self.node and self.node["tls"].text.lower() != "false"


def import_traefik(documents: Sequence[Node], imported: Imported, read: Read) -> None:
    roots = [
        *documents,
        *(from_labels(e, read(e.file)) for e in documents),
        from_kubernetes(documents),
    ]
    middlewares = {k: e for root in roots for k, e in root["http"]["middlewares"].pairs.items()}
    routers = list(_routers(roots, middlewares, imported))
    limiters = {name: e for name, e in middlewares.items() if any(key in e for key in _LIMITERS)}
    if limiters and not any(name in limiters for each in routers for name in each.chain):
        first = next(iter(limiters.values()))
        imported.note(
            first, "no router here uses a limit, so each is taken to apply to every request"
        )
        routers = [_Router("", first, ALWAYS, list(limiters))]
    made: dict[str, list[ImportedLimit]] = {name: [] for name in limiters}
    for router in routers:
        when = _reaching(router, routers, limiters) if set(router.chain) & set(limiters) else ALWAYS
        if [each for each in router.chain if "rateLimit" in limiters.get(each, ())][1:]:
            text = "a request that one limit delays is taken to meet the next at once"
            imported.note(router.node, text)
        for name in router.chain:
            if name in limiters:
                made[name] += _add(name, limiters[name], router, when, imported)
            elif (
                set(router.chain[router.chain.index(name) :]) & set(limiters)
                or name not in middlewares
            ):
                when = both(when, _passing(name, middlewares.get(name), router, imported))
    for name, own in made.items():
        tie(own)
        if not any(name in each.chain for each in routers):
            imported.note(limiters[name], f"no router here uses the middleware {name}")
    for name, each in middlewares.items():
        if any(re.search(r"(?i)limit|throttl|fail2ban", key) for key in each["plugin"].pairs):
            imported.leave_out(each, f"the plugin in the middleware {name}")


def _routers(
    roots: list[Node], middlewares: dict[str, Node], imported: Imported
) -> Iterator[_Router]:
    doors = {k: e for root in roots for k, e in root["entryPoints"].pairs.items()}
    for name, node in (each for root in roots for each in root["http"]["routers"].pairs.items()):
        try:
            rule = condition_of(node["rule"].text)
        except InexpressibleError as reason:
            imported.note(
                node, f"the router {name} has {reason}, so it is told by the log's RouterName"
            )
            rule = ValueTest(Subject("field", "RouterName"), "prefix", (f"{name}@",))
        own = [e for key, e in doors.items() if key in (node["entryPoints"].texts or doors)]
        waiting = [
            *(e for door in own for e in _names(door["http"]["middlewares"])),
            *_names(node["middlewares"]),
        ]
        chain: list[str] = []
        for _ in range(_MOST_CHAINED):
            if waiting and "chain" in middlewares.get(waiting[0], ()):
                waiting[:1] = _names(middlewares[waiting[0]]["chain"]["middlewares"])
            elif waiting:
                chain.append(waiting.pop(0))
        yield _Router(name, node, rule, list(dict.fromkeys(chain)))


def _names(listed: Node) -> list[str]:
    named = [each["name"].text for each in listed.items if each["name"]] or listed.texts
    return [each.partition("@")[0] for each in named]


def _reaching(router: _Router, routers: list[_Router], limiters: dict[str, Node]) -> Condition:
    """The requests that it takes. Routers compete only on one entry point, with or without TLS."""
    parts = [router.rule]
    for other in (e for e in routers if e is not router and not apart(e.rule, router.rule)):
        door = Subject("field", "entryPointName")
        if router.doors and other.doors and not router.doors & other.doors:
            elsewhere = negated(equals(door, sorted(router.doors)))
        elif router.has_tls != other.has_tls:
            elsewhere = equals(
                Subject("field", "RequestScheme"), ["http" if router.has_tls else "https"]
            )
        else:
            is_everywhere = not other.doors or (router.doors and router.doors <= other.doors)
            there = ALWAYS if is_everywhere else equals(door, sorted(other.doors))
            is_first = (other.priority, other.name) > (router.priority, router.name)
            parts += [negated(both(other.rule, there))] * is_first
            continue
        parts.append((negated if set(other.chain) & set(limiters) else spared)(elsewhere))
    return both(*parts)


def _passing(name: str, middleware: Node | None, router: _Router, imported: Imported) -> Condition:
    """The requests that get past a middleware to the next."""
    if middleware is None:
        imported.note(router.node, f"the middleware {name} is not defined here, and may be a limit")
    elif any(each in middleware for each in ("basicAuth", "digestAuth", "forwardAuth")):
        imported.note(middleware, f"every 401 is taken to come from {name}, before the limit")
        return negated(TURNED_AWAY)
    elif allowed := middleware["ipAllowList"] or middleware["ipWhiteList"]:
        try:
            return in_networks(allowed["sourceRange"].texts)
        except InexpressibleError:
            imported.note(middleware, f"the middleware {name} is taken to let every address pass")
    elif any(each in middleware for each in ("redirectScheme", "redirectRegex", "plugin")):
        imported.note(middleware, f"the middleware {name} is taken to answer no request itself")
    elif "accessControlAllowOriginList" in middleware["headers"]:
        imported.note(middleware, f"every OPTIONS is taken to be a preflight that {name} answers")
        return negated(equals(METHOD, ["OPTIONS"]))
    return ALWAYS


def _add(
    name: str, middleware: Node, router: _Router, when: Condition, imported: Imported
) -> list[ImportedLimit]:
    own = middleware["rateLimit"] or middleware["inFlightReq"]
    try:
        settings = _settings(own, imported, is_rate="rateLimit" in middleware)
    except InexpressibleError as reason:
        imported.leave_out(middleware, f"the middleware {name} has {reason}")
        return []
    if settings is None or when == NEVER:
        why_not = (
            "has no number above 0" if settings is None else f"gets no request of {router.name}"
        )
        imported.note(middleware, f"the middleware {name} {why_not}, and so limits nothing")
        return []
    origins = [(middleware, f"the middleware {name}")]
    origins += [(router.node, f"used by the router {router.name}")] * bool(router.name)
    free = imported.free_name(name, f"{name}-{router.name}")
    imported.limits.append(ImportedLimit(free, settings, [*origins], partial(_numbers, own), when))
    return imported.limits[-1:]


def _settings(own: Node, imported: Imported, *, is_rate: bool) -> dict[str, Any] | None:
    """None if it limits nothing."""
    if not is_rate:
        counting = {"algorithm": "concurrency", "without_key": "shared", "stacking": "in_order"}
        most = own.count("amount", 0)
        return counting | _key(own, "host", imported) | {"max": most} if most else None
    period_us = go_microseconds(own["period"].text or "1") or SECOND
    if not 1000 <= period_us <= 366 * DAY:
        raise InexpressibleError("a period under a millisecond, or over a year")
    rate = Rate(own.count("average", 0), period_us)
    numbers = {"like": "traefik", "rate": str(rate), "burst": max(own.count("burst", 1), 1)}
    if "redis" in own:
        imported.note(
            own, "buckets in Redis are replayed as those in memory, which are forgotten sooner"
        )
    return numbers | _key(own, "ip", imported) if rate.count else None


def _key(own: Node, usual: str, imported: Imported) -> dict[str, Any]:
    criterion = own["sourceCriterion"]
    if name := criterion["requestHeaderName"].text:
        return {"key": str(header(name))}
    if "ipStrategy" not in criterion:
        return {"key": "host" if criterion["requestHost"].flag() else usual}
    strategy = criterion["ipStrategy"]
    depth = strategy.count("depth", 0)
    if depth or strategy["excludedIPs"]:
        if imported.logs.setdefault("trusted_proxies", depth or 1) != (depth or 1):
            raise InexpressibleError("another `depth` than an earlier one, and a log has only one")
        which = f"number {depth} from the end" if depth else "the last, for want of `excludedIPs`,"
        imported.note(strategy, f"every address is read as entry {which} of X-Forwarded-For")
    prefix = strategy.count("ipv6Subnet", 128)
    return {"key": "ip"} | ({"ipv6_prefix": prefix} if 0 < prefix < 128 else {})


def _numbers(own: Node, limit: Limit) -> Iterator[Edit]:
    if limit.rate is None:
        return own.having({"amount": limit.max}, {})
    stated = own["period"].text
    is_same = stated and go_microseconds(stated) == limit.period_us
    period = stated if is_same else go_duration(limit.period_us)
    values = {"average": limit.quota, "period": period, "burst": limit.capacity}
    return own.having(values, {"period": "1s", "burst": 1})
