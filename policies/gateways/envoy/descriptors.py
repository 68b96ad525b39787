"""The descriptors that Envoy makes of a request, and the counters that they lead to."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gateaudit.policies.gateways.building import equals, is_sent
from gateaudit.policies.gateways.conditions import ALWAYS, NEVER, Condition, both, given, negated
from gateaudit.policies.gateways.envoy.routes import Route, headers_match, query_matches, subject_of
from gateaudit.policies.gateways.imported import Imported, key_of
from gateaudit.policies.gateways.tree import Node
from gateaudit.policies.gateways.values import IP, InexpressibleError, Subject

Value = str | Subject
Entries = tuple[tuple[str, Value], ...]


@dataclass(frozen=True)
class Descriptor:
    when: Condition
    entries: Entries


@dataclass(frozen=True)
class Counter:
    """The requests that one line of a config counts together, for each value of the subjects."""

    rule: Node
    values: tuple[Value, ...] = ()

    def counting(self, when: Condition) -> tuple[dict[str, Any], Condition]:
        subjects = [each for each in self.values if isinstance(each, Subject)]
        return {"key": key_of(subjects)}, given(when, both(*map(is_sent, subjects)))


def has_value(value: Value, wanted: str) -> Condition:
    if isinstance(value, Subject):
        return equals(value, [wanted])
    return ALWAYS if value == wanted else NEVER


def descriptors_of(route: Route, config: Node, stage: str, imported: Imported) -> list[Descriptor]:
    """The filter's own `rate_limits`, or the route's, or the virtual host's."""
    own, choice = route.node["route"], config["vh_rate_limits"].text
    rules = own["rate_limits"].items
    includes = choice == "INCLUDE" or own["include_vh_rate_limits"].flag()
    if own and (includes or (not rules and choice != "IGNORE")):
        rules = rules + route.host["rate_limits"].items
    found: list[Descriptor] = []
    for rule in config["rate_limits"].items or [
        e for e in rules if (e["stage"].text or "0") == stage
    ]:
        try:
            for key in (each for each in ("limit", "hits_addend") if rule[each]):
                raise InexpressibleError(f"`{key}`")
            found += _descriptors(_choices(each, route) for each in rule["actions"].items)
        except InexpressibleError as reason:
            imported.leave_out(rule, f"the limits on a descriptor with {reason}")
    return found


def _descriptors(actions: Iterable[list[Descriptor]]) -> Iterator[Descriptor]:
    for parts in itertools.islice(itertools.product(*actions), 64):
        if entries := tuple(entry for each in parts for entry in each.entries):
            yield Descriptor(both(*(each.when for each in parts)), entries)


def _choices(action: Node, route: Route) -> list[Descriptor]:
    """What the action may add. Where it adds nothing, there is no descriptor at all."""

    def adding(own: Node, usual_key: str, value: Value, when: Condition = ALWAYS) -> Descriptor:
        return Descriptor(when, ((own["descriptor_key"].text or usual_key, value),))

    if own := action["request_headers"] or action["query_parameters"]:
        name = own["query_parameter_name"].text
        subject = Subject("query", name) if name else subject_of(own["header_name"].text)
        absent = [Descriptor(negated(is_sent(subject)), ())] * own["skip_if_absent"].flag()
        return [adding(own, "", subject, is_sent(subject)), *absent]
    if own := action["header_value_match"] or action["query_parameter_value_match"]:
        holds = both(headers_match(own["headers"]), query_matches(own["query_parameters"]))
        holds = holds if own["expect_match"].flag(default=True) else negated(holds)
        key = "header_match" if action["header_value_match"] else "query_match"
        return [adding(own, key, own["descriptor_value"].text, holds)]
    fixed: dict[str, Value] = {
        "generic_key": action["generic_key"]["descriptor_value"].text,
        "remote_address": IP,
        "destination_cluster": route.node["route"]["cluster"].text,
    }
    fixed |= {"source_cluster": route.cluster} if route.cluster else {}
    for key in (each for each in fixed if each in action):
        return [adding(action[key], key, fixed[key])]
    raise InexpressibleError(f"the action `{next(iter(action.pairs), '')}`")
