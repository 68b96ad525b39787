"""Envoy's local rate limit: a token bucket for each config, and one for each of its descriptors."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial

from gateaudit.core.units import DAY, SECOND, Rate
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    both,
    either,
    first_match,
    negated,
)
from gateaudit.policies.gateways.envoy.descriptors import Counter, descriptors_of, has_value
from gateaudit.policies.gateways.envoy.routes import Route, Routes
from gateaudit.policies.gateways.hiding import label_of
from gateaudit.policies.gateways.imported import (
    Edit,
    Imported,
    ImportedLimit,
    UnenforceableError,
    tie,
)
from gateaudit.policies.gateways.rates import go_microseconds
from gateaudit.policies.gateways.tree import Node
from gateaudit.policies.gateways.values import InexpressibleError
from gateaudit.policies.limits import Limit

_DENOMINATORS = {"HUNDRED": 100, "TEN_THOUSAND": 10**4, "MILLION": 10**6}
_STATUSES = {"ServiceUnavailable": 503, "Forbidden": 403, "BadRequest": 400, "TooManyRequests": 429}
_LEAST_INTERVAL_US = 50_000


def status_in(setting: Node) -> dict[str, int]:
    code = setting["code"].text
    status = int(code) if code.isdecimal() and 400 <= int(code) < 600 else _STATUSES.get(code, 429)
    return {"status": status} if status != 429 else {}


def add_local_limits(http_filter: Node, routes: Routes, imported: Imported) -> None:
    configs = {route: route.config_for(http_filter) for route in routes}
    for config in dict.fromkeys(each for each in configs.values() if each and each["token_bucket"]):
        try:
            if not _share(config["filter_enabled"]):
                imported.note(
                    config, "without `filter_enabled` at 100%, this bucket limits nothing"
                )
                continue
            if config["local_rate_limit_per_downstream_connection"].flag():
                raise InexpressibleError("a bucket for each connection")
            own = {e: _counters(e, config, imported) for e in configs if configs[e] is config}
            _add(config, own, routes, imported)
        except InexpressibleError as reason:
            imported.leave_out(config, f"a local rate limit with {reason}")


def _share(setting: Node) -> bool:
    value = setting["default_value"]
    share = value.count("numerator", 0) / _DENOMINATORS.get(value["denominator"].text, 100)
    if 0 < share < 1:
        raise InexpressibleError("a random share of the requests")
    return share >= 1


def _counters(route: Route, config: Node, imported: Imported) -> dict[Counter, Condition]:
    """A descriptor with every value given beats those that take any."""
    rules = sorted(
        config["descriptors"].items, key=lambda e: not all(v["value"] for v in e["entries"].items)
    )
    found: dict[Counter, Condition] = {}
    for sent in (
        descriptors_of(route, config, config["stage"].text or "0", imported) if rules else ()
    ):
        entries = []
        for rule in rules:
            if [each["key"].text for each in rule["entries"].items] == [
                key for key, _ in sent.entries
            ]:
                pairs = [
                    (v, e["value"].text)
                    for (_, v), e in zip(sent.entries, rule["entries"].items, strict=True)
                ]
                fitting = both(*(has_value(value, wanted) for value, wanted in pairs if wanted))
                entries.append(
                    (fitting, Counter(rule, tuple(v for v, wanted in pairs if not wanted)))
                )
        for counter, each in first_match(entries).items():
            found[counter] = either(found.get(counter, NEVER), both(sent.when, each))
    always = config["always_consume_default_token_bucket"].flag(default=True)
    return found | {Counter(config): ALWAYS if always else negated(either(*found.values()))}


def _add(
    config: Node,
    counters: dict[Route, dict[Counter, Condition]],
    routes: Routes,
    imported: Imported,
) -> None:
    def order(counter: Counter) -> tuple[bool, float]:
        """Envoy draws on the slowest bucket first, and on the default one last."""
        return counter.rule is config, _rate(counter.rule["token_bucket"]).per_second

    made: dict[Node, list[ImportedLimit]] = {each: [] for each in config["descriptors"].items}
    for counter in sorted(dict.fromkeys(e for own in counters.values() for e in own), key=order):
        when = routes.where(lambda route, own=counter: counters.get(route, {}).get(own, NEVER))  # type: ignore[misc]
        settings, when = counter.counting(when)
        bucket, entries = counter.rule["token_bucket"], counter.rule["entries"].items
        settings |= (
            {"without_key": "skip"} if any(":" in str(each) for each in counter.values) else {}
        )
        settings |= {
            "like": "envoy-local",
            "rate": str(_rate(bucket)),
            "burst": bucket.count("max_tokens"),
        }
        settings |= status_in(config["status"])
        settings |= {} if _share(config["filter_enforced"]) else {"dry_run": True}
        labels = [label_of(each["key"].text, each["value"].text) for each in entries]
        name = imported.free_name("-".join([config["stat_prefix"].text or "local", *labels]))
        what = (
            f"the descriptor {', '.join(labels)}" if entries else "a local rate limit's own bucket"
        )
        if when != NEVER:
            imported.limits.append(
                ImportedLimit(name, settings, [(bucket, what)], partial(_numbers, bucket), when)
            )
            made.setdefault(counter.rule, []).append(imported.limits[-1])
        if counter.values and not config["max_dynamic_descriptors"]:
            imported.note(
                counter.rule,
                "Envoy keeps only the 20 latest of these buckets; the replay keeps all",
            )
    for rule, limits in made.items():
        tie(limits)
        if not limits:
            imported.note(rule, "no action of `rate_limits` makes this descriptor")
    if not _share(config["filter_enforced"]):
        imported.note(
            config,
            "without `filter_enforced` this is a dry run; the replay shows what it would refuse",
        )


def _interval_us(bucket: Node) -> int:
    interval = bucket["fill_interval"]
    return (
        go_microseconds(interval.text or interval["seconds"].text or "0")
        + interval.count("nanos", 0) // 1000
    )


def _rate(bucket: Node) -> Rate:
    rate = Rate(bucket.count("tokens_per_fill", 1), _interval_us(bucket))
    if not (rate.count and bucket.count("max_tokens") and 1000 <= rate.period_us <= 366 * DAY):
        raise InexpressibleError("a bucket that holds or gets nothing")
    return rate


def _numbers(bucket: Node, limit: Limit) -> Iterator[Edit]:
    """The bucket refills smoothly, so the interval stays if a whole number of tokens fits it."""
    stated_us = _interval_us(bucket)
    tokens = Fraction((limit.quota or 0) * stated_us, limit.period_us)
    interval = bucket["fill_interval"]
    if tokens.denominator == 1:
        seconds = interval.text or interval["seconds"].text
    else:
        factor = -(-_LEAST_INTERVAL_US // limit.period_us)
        tokens, length = (
            Fraction((limit.quota or 0) * factor),
            Fraction(limit.period_us * factor, SECOND),
        )
        if not interval.text and (length.denominator != 1 or interval["nanos"]):
            raise UnenforceableError("write its `fill_interval` as a text such as 1s first")
        seconds = f"{float(length):.6f}".rstrip("0").rstrip(".") + "s" * bool(interval.text)
    yield from bucket.having(
        {"max_tokens": limit.capacity, "tokens_per_fill": int(tokens)}, {"tokens_per_fill": 1}
    )
    yield from [(interval["seconds"] or interval).becomes(seconds)] if seconds else ()
