"""Mistakes that only the whole policy shows. A file and `--set` are held to the same."""

from collections.abc import Iterator

from pydantic import ValidationError

from gateaudit.core.yaml_document import KeyPath, describe, suggest
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy

_SAME_FOR_ONE_COUNTER = (
    "algorithm",
    "rate",
    "tied",
    "key",
    "anchor",
    "timezone",
    "clock",
    "nodes",
    "without_key",
    "ipv4_prefix",
    "ipv6_prefix",
)

Mistake = tuple[KeyPath, str]


def mistakes_in(policy: Policy) -> Iterator[Mistake]:
    yield from _of_limits(policy)
    yield from _of_overrides(policy)
    for position, waiver in enumerate(policy.waivers):
        if waiver.rule not in policy.rules:
            message = f"the policy has no such rule; {suggest(waiver.rule, policy.rules)}"
            yield ("waivers", position, "rule"), message


def _of_limits(policy: Policy) -> Iterator[Mistake]:
    first_of_counter: dict[str, Limit] = {}
    first_of_tie: dict[str, Limit] = {}
    for position, limit in enumerate(policy.limits):
        if any(each.name == limit.name for each in policy.limits[:position]):
            yield ("limits", position, "name"), "another limit has this name; give it its own"
        if limit.counter and limit.enabled:
            first = first_of_counter.setdefault(limit.counter, limit)
            for key in (e for e in _SAME_FOR_ONE_COUNTER if getattr(first, e) != getattr(limit, e)):
                message = f"'{first.name}' has the same counter, so it needs the same {key}"
                yield ("limits", position, "counter"), message
        if limit.tied and limit.enabled:
            first = first_of_tie.setdefault(limit.tied, limit)
            if first.rate != limit.rate:
                message = f"'{first.name}' is tied to it, so it needs the same rate"
                yield ("limits", position, "tied"), message


def _of_overrides(policy: Policy) -> Iterator[Mistake]:
    names = [each.name for each in policy.limits]
    for key, caller in policy.callers.items():
        for name in caller.limits.keys() - set(names):
            hint = suggest(name, names) if names else "the policy has no limits"
            yield ("callers", key, "limits", name), f"no such limit; {hint}"
    for limit in policy.limits:
        for override, key in {each: key for key, each in policy.overrides(limit)}.items():
            try:
                limit.overridden(override)
            except ValidationError as failure:
                yield ("callers", key, "limits", limit.name), describe(failure, Limit)[1]
