"""The config of Envoy's rate limit service: a tree of descriptors, with a window at some."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from gateaudit.policies.gateways.building import escaped, fits, is_sent
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    both,
    either,
    first_match,
    negated,
)
from gateaudit.policies.gateways.envoy.descriptors import (
    Counter,
    Descriptor,
    Entries,
    Value,
    has_value,
)
from gateaudit.policies.gateways.hiding import label_of
from gateaudit.policies.gateways.imported import Edit, Imported, ImportedLimit, tie
from gateaudit.policies.gateways.rates import WINDOWS, unit_of
from gateaudit.policies.gateways.tree import Node
from gateaudit.policies.gateways.values import (
    CALLER,
    CREDENTIAL,
    HOST,
    IP,
    METHOD,
    PATH,
    InexpressibleError,
    Subject,
    ValueTest,
    header,
)
from gateaudit.policies.limits import Limit

UNITS = WINDOWS["envoy-rls"]
_GUESSES = {
    r"(?:masked_)?remote_?addr(?:ess)?|(?:client|source|real)?[_-]?ip": IP,
    r"(?:request_?)?(?:path|uri|url)|endpoint": PATH,
    r"(?:http_?|request_?)?method": METHOD,
    r"host|authority": HOST,
    r"(?:api)?[_-]?(?:key|token)|auth\w*": CREDENTIAL,
    r"(?:user|client|consumer|account|caller)[_-]?(?:id|name)?": CALLER,
}
_SET_BY_THE_ROUTE = r"generic_key|header_match|query_match|\w+_cluster|route\w*|service\w*"


def is_service_config(document: Node) -> bool:
    return bool(document["domain"].text) and "descriptors" in document


def counters_of(rules: Node, sent: Descriptor) -> dict[Counter, Condition]:
    """Each entry chooses a rule one level down. Only the last one's limit applies."""
    return {each: both(sent.when, own) for each, own in _below(rules, sent.entries, ())}


def _below(
    parent: Node, entries: Entries, values: tuple[Value, ...]
) -> Iterator[tuple[Counter, Condition]]:
    (key, value), rest = entries[0], entries[1:]
    rules = [each for each in parent["descriptors"].items if each["key"].text == key]
    rules.sort(key=lambda each: (not each["value"], "*" in each["value"].text))
    for rule, when in first_match([(_fitting(value, e["value"].text), e) for e in rules]).items():
        text = rule["value"].text
        is_apart = not text or ("*" in text and not rule["share_threshold"].flag())
        own = (*values, value) if is_apart else values
        if rest:
            yield from ((each, both(when, inner)) for each, inner in _below(rule, rest, own))
        elif rule["rate_limit"]:
            yield Counter(rule, own), when


def _fitting(value: Value, wanted: str) -> Condition:
    if "*" not in wanted:
        return has_value(value, wanted) if wanted else ALWAYS
    regex = "^" + escaped(wanted).replace(r"\*", ".*") + "$"
    if isinstance(value, str):
        return ALWAYS if re.search(regex, value) else NEVER
    if value in (CALLER, CREDENTIAL):
        return ValueTest(value, "glob", (wanted,))
    return fits(value, regex.removesuffix(".*$"))


def _rules(parent: Node, above: tuple[Node, ...] = ()) -> Iterator[tuple[Node, ...]]:
    """The way down to each rule that has a limit."""
    for rule in parent["descriptors"].items if len(above) < 12 else ():
        yield from [(*above, rule)] if rule["rate_limit"] else ()
        yield from _rules(rule, (*above, rule))


def guessed_counters(config: Node, imported: Imported) -> dict[Counter, Condition]:
    """Without Envoy's own config, only a key's name hints at where its value comes from."""
    found: dict[Counter, Condition] = {}
    for way in _rules(config):
        entries = tuple((each["key"].text, _guess(each)) for each in way)
        subjects = [value for _, value in entries if isinstance(value, Subject)]
        own = counters_of(config, Descriptor(both(*map(is_sent, subjects)), entries))
        found |= {each: when for each, when in own.items() if each.rule is way[-1]}
        for rule, (key, value) in zip(way, entries, strict=True):
            meaning = f"`{value}`" if isinstance(value, Subject) else "set on every route"
            if value != IP or key != "remote_address":
                imported.note(
                    rule,
                    f"the key {key} is taken to be {meaning}; give Envoy's config too, to be sure",
                )
    return found


def _guess(rule: Node) -> Value:
    key = rule["key"].text
    if re.fullmatch(_SET_BY_THE_ROUTE, key, re.I):
        return rule["value"].text
    guess = next(
        (each for pattern, each in _GUESSES.items() if re.fullmatch(pattern, key, re.I)), None
    )
    return guess or header(re.sub(r"[^\w.-]", "-", key, flags=re.A) or "-")


def add_service_limits(
    config: Node,
    counters: dict[Counter, Condition],
    shared: dict[str, Any],
    imported: Imported,
    *,
    is_guessed: bool = False,
) -> None:
    ways = list(_rules(config))
    for way in ways:
        rule, made = way[-1], list[ImportedLimit]()
        setting, labels = (
            rule["rate_limit"],
            [label_of(e["key"].text, e["value"].text) for e in way],
        )
        if setting["unlimited"].flag():
            continue
        try:
            if (unit := UNITS.get(setting["unit"].text.lower())) is None:
                raise InexpressibleError("an unknown `unit`")
            rate = unit.with_count(setting.count("requests_per_unit", 0))
        except InexpressibleError as reason:
            imported.leave_out(rule, f"a limit with {reason}")
            continue
        kept = negated(either(*(e for own, e in counters.items() if _replaces(own.rule, rule))))
        for counter, when in counters.items():
            if counter.rule is rule and both(when, kept) != NEVER:
                settings, when = counter.counting(both(when, kept))
                settings |= {"like": "envoy-rls", "rate": str(rate), **shared}
                settings |= {"dry_run": True} if rule["shadow_mode"].flag() else {}
                name = imported.free_name(setting["name"].text or "-".join(labels))
                origin = (setting, f"the descriptor {', '.join(labels)}")
                made.append(
                    ImportedLimit(name, settings, [origin], partial(_numbers, setting), when)
                )
                imported.limits.append(made[-1])
                made[-1].is_guessed = is_guessed
        tie(made)
        if not made:
            imported.note(rule, "no action of Envoy's routes makes this descriptor")
        elif is_guessed and _is_for_unknown_requests(way, ways):
            made[0].settings["enabled"] = False
            imported.leave_out(
                rule, f"only Envoy's config says which requests '{made[0].name}' is for"
            )
        elif rule["shadow_mode"].flag():
            imported.note(
                rule, f"'{made[0].name}' is a dry run; the replay shows what it would refuse"
            )


def _is_for_unknown_requests(way: Sequence[Node], ways: list[tuple[Node, ...]]) -> bool:
    """Of several values that routes set, not all can be on every route."""
    chosen = {each for own in ways for each in own if isinstance(_guess(each), str)}
    is_wild = any(
        "*" in each["value"].text and _guess(each) in (CALLER, CREDENTIAL) for each in way
    )
    return is_wild or any(
        (own["key"].text, True) == (other["key"].text, own["value"].text != other["value"].text)
        for own in way
        if own in chosen
        for other in chosen
    )


def _replaces(rule: Node, other: Node) -> bool:
    names = (each["name"].text for each in rule["rate_limit"]["replaces"].items)
    return bool(name := other["rate_limit"]["name"].text) and name in names


def _numbers(setting: Node, limit: Limit) -> Iterator[Edit]:
    assert limit.rate
    unit, stated = unit_of(limit.rate, UNITS, "the rate limit service"), setting["unit"].text
    values = {"unit": unit.upper() if stated.isupper() else unit, "requests_per_unit": limit.quota}
    return setting.having(values, {"requests_per_unit": 0})
