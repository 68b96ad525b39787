"""Which requests a gateway treats in some way, kept as short as a person would write it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from gateaudit.policies.gateways.values import ValueTest

Outcome = TypeVar("Outcome", bound=Hashable)


@dataclass(frozen=True)
class All:
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class Either:
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class Not:
    part: "Condition"


@dataclass(frozen=True)
class Spared:
    """Like `Not`, but it holds where the log cannot tell. For what few logs show."""

    part: "Condition"


Condition = ValueTest | All | Either | Not | Spared
ALWAYS, NEVER = All(()), Either(())


def negated(condition: Condition) -> Condition:
    if condition in (ALWAYS, NEVER):
        return NEVER if condition == ALWAYS else ALWAYS
    if isinstance(condition, All) and all(isinstance(each, Not) for each in condition.parts):
        return either(*map(negated, condition.parts))
    return condition.part if isinstance(condition, Not) else Not(condition)


def spared(condition: Condition) -> Condition:
    return negated(condition) if condition in (ALWAYS, NEVER) else Spared(condition)


def implies(one: Condition, other: Condition) -> bool:
    """False where that cannot be told."""
    if one == other:
        return True
    if isinstance(one, Either):
        return all(implies(each, other) for each in one.parts)
    if isinstance(other, All):
        return all(implies(one, each) for each in other.parts)
    if isinstance(other, Not):
        return implies(other.part, one.part) if isinstance(one, Not) else apart(one, other.part)
    if isinstance(one, All) and any(implies(each, other) for each in one.parts):
        return True
    if isinstance(one, ValueTest):
        for each in _tests_beside(one, alternatives(other)):
            one = one.without(each)
        return not one.values
    return isinstance(other, Either) and any(implies(one, each) for each in other.parts)


def apart(one: Condition, other: Condition) -> bool:
    """Whether no request fits both. False where that cannot be told."""
    if isinstance(one, ValueTest) and isinstance(other, ValueTest):
        return one.subject == other.subject and not one.near(other).values
    for own, rest in ((one, other), (other, one)):
        if isinstance(own, Either):
            return all(apart(each, rest) for each in own.parts)
    for own, rest in ((one, other), (other, one)):
        if isinstance(own, All):
            return any(apart(each, rest) for each in own.parts)
    return any(isinstance(a, Not) and implies(b, a.part) for a, b in ((one, other), (other, one)))


def alternatives(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if isinstance(condition, Either) else (condition,)


def requirements(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if isinstance(condition, All) else (condition,)


def _tests_beside(test: ValueTest, others: Iterable[Condition]) -> Iterator[ValueTest]:
    return (e for e in others if isinstance(e, ValueTest) and e.subject == test.subject)


def either(*conditions: Condition) -> Condition:
    parts = _merged(each for condition in conditions for each in alternatives(condition))
    if ALWAYS in parts or any(
        isinstance(each, Not) and implies(each.part, Either(tuple(parts))) for each in parts
    ):
        return ALWAYS
    for position, part in enumerate(parts):
        others = Either((*parts[:position], *parts[position + 1 :]))
        if isinstance(part, ValueTest):
            for each in _tests_beside(part, others.parts):
                part = part.without(each)
            parts[position] = part if part.values else NEVER
        elif implies(part, others):
            parts[position] = NEVER
    parts = [each for each in parts if each != NEVER]
    if len(parts) < 2:
        return parts[0] if parts else NEVER
    common = [e for e in requirements(parts[0]) if all(e in requirements(p) for p in parts[1:])]
    if not common:
        return Either(tuple(parts))
    rests = (_all_of([e for e in requirements(part) if e not in common]) for part in parts)
    return _all_of([*requirements(either(*rests)), *common])


def _merged(conditions: Iterable[Condition]) -> list[Condition]:
    """Tests of one subject in one form become one test."""
    found: dict[object, Condition] = {}
    values: dict[object, dict[str, None]] = {}
    for each in conditions:
        name = (each.subject, each.form) if isinstance(each, ValueTest) else each
        found.setdefault(name, each)
        if isinstance(each, ValueTest):
            values.setdefault(name, {}).update(dict.fromkeys(each.values))
    return [
        _shortest(replace(each, values=tuple(values[name])))
        if isinstance(each, ValueTest)
        else each
        for name, each in found.items()
    ]


def _shortest(test: ValueTest) -> ValueTest:
    if test.form != "prefix":
        return test
    own = test.values
    return replace(test, values=tuple(e for e in own if sum(map(e.startswith, own)) == 1))


def _all_of(parts: Sequence[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else All(tuple(parts))


def both(*conditions: Condition) -> Condition:
    parts = list(dict.fromkeys(e for condition in conditions for e in requirements(condition)))
    if len(parts) < 2:
        return _all_of(parts)
    unwanted = either(*(each.part for each in parts if isinstance(each, Not)))
    wanted: list[Condition] = [each for each in parts if not isinstance(each, Not)]
    for position, part in enumerate(wanted):
        others = [*wanted[:position], *wanted[position + 1 :], Not(unwanted)]
        wanted[position] = given(part, All(tuple(others)))
        if wanted[position] == NEVER:
            return NEVER
    kept = [each for part in wanted for each in requirements(part)]
    last = negated(given(unwanted, All(tuple(kept))))
    return NEVER if last == NEVER else _all_of([*kept, *requirements(last)])


def given(condition: Condition, fact: Condition) -> Condition:
    """A shorter condition that is the same for the requests of which `fact` holds."""
    if isinstance(condition, Either):
        return either(*(given(each, fact) for each in condition.parts))
    if isinstance(condition, All):
        return both(*(given(each, fact) for each in condition.parts))
    if isinstance(condition, Not):
        return negated(given(condition.part, fact))
    if isinstance(condition, Spared):
        return spared(given(condition.part, fact))
    if implies(fact, condition):
        return ALWAYS
    ruled_out = [
        e for own in requirements(fact) if isinstance(own, Not) for e in alternatives(own.part)
    ]
    for each in _tests_beside(condition, ruled_out):
        condition = condition.without(each)
    for each in _tests_beside(condition, requirements(fact)):
        condition = condition.near(each)
    return condition if condition.values and not apart(condition, fact) else NEVER


def first_match(entries: Sequence[tuple[Condition, Outcome]]) -> dict[Outcome, Condition]:
    """Where the first entry that fits decides: the requests that end in each outcome."""
    return {each: _ending_in(entries, each) for each in dict.fromkeys(e for _, e in entries)}


def chosen_where(entries: Sequence[tuple[Condition, Condition]]) -> Condition:
    """The requests that meet the second condition of the first entry that fits them."""
    further = dict.fromkeys(each for _, each in entries if each != NEVER)
    return either(*(both(_ending_in(entries, each), each) for each in further))


def _ending_in(entries: Sequence[tuple[Condition, Outcome]], outcome: Outcome) -> Condition:
    terms: list[tuple[Condition, list[Condition]]] = []
    rivals: list[Condition] = []
    for test, own in entries:
        if own != outcome:
            rivals.append(test)
            continue
        before = [each for each in rivals if not apart(each, test)]
        # This entry makes an earlier one needless, unless a rival comes between them.
        terms = [
            (earlier, its)
            for earlier, its in terms
            if not implies(earlier, test)
            or any(e not in its and not apart(e, earlier) for e in before)
        ]
        terms.append((test, before))
    alike: dict[tuple[Condition, ...], list[Condition]] = {}
    for test, before in terms:
        alike.setdefault(tuple(before), []).append(test)
    return either(
        *(both(either(*tests), negated(either(*before))) for before, tests in alike.items())
    )


def with_tests(condition: Condition, change: Callable[[ValueTest], Condition]) -> Condition:
    if isinstance(condition, ValueTest):
        return change(condition)
    if isinstance(condition, Not | Spared):
        return type(condition)(with_tests(condition.part, change))
    return type(condition)(tuple(with_tests(each, change) for each in condition.parts))


def tests_in(condition: Condition) -> Iterator[ValueTest]:
    """Those that the log must be able to decide."""
    if isinstance(condition, ValueTest):
        yield condition
    elif isinstance(condition, Not):
        yield from tests_in(condition.part)
    elif not isinstance(condition, Spared):
        yield from (each for part in condition.parts for each in tests_in(part))
