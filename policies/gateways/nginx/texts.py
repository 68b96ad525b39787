"""Text with variables in it, as far as it is known without a request, and tests of such text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gateaudit.policies.gateways.building import (
    METHODS,
    equals,
    escaped,
    fits,
)
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    both,
    either,
    implies,
)
from gateaudit.policies.gateways.values import METHOD, InexpressibleError, Subject, ValueTest
from gateaudit.policies.patterns import branches, outer_places, spelled_out

_ANY = Subject("field", "text")
_MOST_CASES = 5000


@dataclass(frozen=True)
class Derived:
    """Tells requests apart as its subject does, but has another text."""

    subject: Subject
    or_address: bool = False
    """A request without the subject has its address here."""
    ipv4_prefix: int = 32


Parts = tuple[str | Subject | Derived, ...]
Cases = dict[Parts, Condition]
"""Each request is in exactly one."""


def merged(cases: Iterable[tuple[Parts, Condition]]) -> Cases:
    alike: dict[Parts, list[Condition]] = defaultdict(list)
    for number, (parts, condition) in enumerate(cases):
        if number > _MOST_CASES:
            raise InexpressibleError(f"over {_MOST_CASES:,} cases")
        if condition != NEVER:
            alike[_tidied(parts)].append(condition)
    return {parts: either(*each) if len(alike) > 1 else ALWAYS for parts, each in alike.items()}


def _tidied(parts: Parts) -> Parts:
    found: list[str | Subject | Derived] = []
    for part in filter(None, parts):
        if found and isinstance(part, str) and isinstance(last := found[-1], str):
            found[-1] = last + part
        else:
            found.append(part)
    return tuple(found)


def is_one_of(parts: Parts, values: Sequence[str], *, any_case: bool = False) -> Condition:
    def test(before: str, subject: Subject | None, after: str) -> Condition:
        def fold(text: str) -> str:
            return text.lower() if any_case else text

        if subject is None:
            return ALWAYS if fold(before) in map(fold, values) else NEVER
        inner = (
            each[len(before) : len(each) - len(after)]
            for each in values
            if fold(each).startswith(fold(before))
            and fold(each[len(before) :]).endswith(fold(after))
        )
        return equals(subject, inner, any_case=any_case)

    return _tested(parts, test)


def has_regex(parts: Parts, regex: str, *, any_case: bool = False) -> Condition:
    any_case = any_case or regex.startswith("(?i)")

    def is_in(text: str, own: str) -> bool:
        own, stand_in = "(?i)" * any_case + own, ValueTest(_ANY, "is", (text,))
        return implies(stand_in if text else equals(_ANY, [""]), fits(_ANY, own))

    def after_text(before: str, subject: Subject, branch: str) -> Condition:
        texts, rest = spelled_out(branch[1:]) if branch.startswith("^") else ([""], "")
        if is_in(before, branch) and not branch.endswith("$"):
            return ALWAYS
        if not any(is_in(before, f"^{escaped(each)}.") for each in texts):
            own = [e[len(before) :] for e in texts if is_in(e, f"^{escaped(before)}")]
            return either(*(fits(subject, f"^{escaped(e)}{rest}", any_case=any_case) for e in own))
        cuts = [each + 1 for each in _cuts(branch, before[-1])]
        fitting = [f"^{branch[each:]}" for each in cuts if is_in(before, f"{branch[:each]}$")]
        return either(
            *(fits(subject, e, any_case=any_case) for e in (fitting if cuts else [branch]))
        )

    def before_text(subject: Subject, after: str, branch: str) -> Condition:
        cuts = _cuts(branch, after[0])
        fitting = [f"{branch[:each]}$" for each in cuts if is_in(after, f"^{branch[each:]}")]
        return either(
            *(fits(subject, e, any_case=any_case) for e in (fitting if cuts else [branch]))
        )

    def _cuts(branch: str, separator: str) -> list[int]:
        cuts = [each for each in outer_places(branch) if branch[each] == separator]
        is_loose = not branch.startswith("^") and not branch.endswith("$") and "." not in branch
        if separator.isalnum() or not (cuts or is_loose):
            raise InexpressibleError("a regular expression across several variables")
        return cuts

    def test(before: str, subject: Subject | None, after: str) -> Condition:
        if subject is None:
            return ALWAYS if is_in(before, regex) else NEVER
        if before and after:
            raise InexpressibleError("a regular expression across several variables")
        if before:
            return either(*(after_text(before, subject, each) for each in branches(regex)))
        if after:
            return either(*(before_text(subject, after, each) for each in branches(regex)))
        return fits(subject, regex, any_case=any_case)

    return _tested(parts, test)


def _tested(parts: Parts, test: Callable[[str, Subject | None, str], Condition]) -> Condition:
    """`test` takes the one unknown part, and the text on either side of it."""
    if METHOD in parts and parts != (METHOD,):
        methods: dict[Condition, list[str]] = defaultdict(list)
        for method in METHODS:
            own = _tidied(tuple(method if each == METHOD else each for each in parts))
            methods[_tested(own, test)].append(method)
        if len(methods) == 1:
            return next(iter(methods))
        return either(*(both(equals(METHOD, each), found) for found, each in methods.items()))
    unknown = [each for each in parts if not isinstance(each, str)]
    if not unknown:
        return test("".join(map(str, parts)), None, "")
    if unknown[1:] or not isinstance(unknown[0], Subject):
        raise InexpressibleError("a test of several variables at once, or of a part of one")
    at = parts.index(unknown[0])
    return test("".join(map(str, parts[:at])), unknown[0], "".join(map(str, parts[at + 1 :])))
