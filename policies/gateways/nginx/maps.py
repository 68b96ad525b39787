"""Writing a policy's match as `map` and `geo` blocks."""

import re
from collections.abc import Callable, Iterable, Iterator

from gateaudit.policies.gateways import building
from gateaudit.policies.gateways.building import equals, fits, hosts, in_networks, is_sent
from gateaudit.policies.gateways.conditions import (
    All,
    Condition,
    Either,
    Not,
    Spared,
    both,
    either,
    negated,
)
from gateaudit.policies.gateways.hiding import regexes_of
from gateaudit.policies.gateways.imported import UnenforceableError
from gateaudit.policies.gateways.nginx.variables import variable_of
from gateaudit.policies.gateways.values import IP, METHOD, PATH, URL, Subject, ValueTest, header
from gateaudit.policies.match import DIGEST, Match, caller_key
from gateaudit.policies.paths import pattern_regex

_EXPRESSED = {
    *("path", "exact_path", "path_prefix", "path_regex", "url_regex", "method", "host", "ip"),
    *("header", "field", "query", "caller", "authenticated", "any", "all", "exclude", "unless"),
}


def named(subject: Subject, values: Iterable[str]) -> Condition:
    values = list(values)
    for each in values:
        if each.startswith(DIGEST) or re.fullmatch("[0-9a-f]{16}", caller_key(each)):
            raise UnenforceableError(
                f"nginx cannot compare the fingerprint {caller_key(each)}; "
                "for this export, write the value itself in its place"
            )
    return equals(subject, values)


def condition_of(match: Match, caller: Callable[[], Subject]) -> Condition:
    for key in (
        key for key, value in match if key not in _EXPRESSED and value not in (None, (), {})
    ):
        raise UnenforceableError(f"nginx has no variable for the match key `{key}`")
    lists: list[list[Condition]] = [
        [fits(PATH, pattern_regex(each)) for each in match.path],
        [equals(PATH, [each]) for each in match.exact_path],
        [building.starts_with(PATH, each) for each in match.path_prefix],
        [fits(PATH, each) for each in match.path_regex],
        [fits(URL, each) for each in match.url_regex],
        [equals(METHOD, [each]) for each in match.method],
        [in_networks([each]) for each in match.ip],
        [fits(Subject("host"), e[1:]) if e[0] == "~" else hosts([e]) for e in match.host],
        [named(caller(), [each]) for each in match.caller],
        [condition_of(each, caller) for each in match.any],
        *([condition_of(each, caller)] for each in match.all),
        *([negated(condition_of(e, caller))] for e in (match.exclude, match.unless) if e),
        *([_value(header(name), e) for e in own] for name, own in match.header.items()),
        *([_value(Subject("field", name), e) for e in own] for name, own in match.field.items()),
        *([_value(Subject("query", name), e) for e in own] for name, own in match.query.items()),
    ]
    if match.authenticated is not None:
        lists.append([is_sent(caller()) if match.authenticated else negated(is_sent(caller()))])
    return both(*(either(*each) for each in lists if each))


def _value(subject: Subject, value: str) -> Condition:
    if value.startswith("~") and subject.kind != "query":
        return fits(subject, value[1:])
    if "*" not in value and subject.kind != "query":
        return named(subject, [value])
    regex = regexes_of(ValueTest(subject, "glob", (value,)))[0] if value != "*" else "."
    return fits(subject, regex, any_case=subject.kind == "query")


def reference(subject: Subject) -> str:
    is_a_part = subject.kind in ("path", "url") and subject.name
    if is_a_part or not re.fullmatch(r"\w+", name := variable_of(subject), re.A):
        raise UnenforceableError(f"nginx has no variable for {subject}")
    return f"${name}"


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


class Maps:
    def __init__(self, stem: str, taken: set[str]) -> None:
        """The variables are named after `stem`, and added to those that are `taken`."""
        self._stem, self._taken = re.sub(r"\W", "_", stem, flags=re.A).lower()[:30], taken
        self.lines: list[str] = []

    def choice(self, condition: Condition, then: str, otherwise: str = '""') -> str:
        """Text that is `then` for the requests that meet the condition."""
        if isinstance(condition, Not | Spared):
            return self.choice(condition.part, otherwise, then)
        if isinstance(condition, All):
            for each in reversed(condition.parts):
                then = self.choice(each, then, otherwise)
            return then
        if isinstance(condition, Either):
            for each in reversed(condition.parts):
                otherwise = self.choice(each, then, otherwise)
            return otherwise
        if condition.subject == IP:
            inside = self._block("geo", [f"{each} 1" for each in condition.values], "0")
            return self._block(f"map {inside}", [f"1 {then}"], otherwise)
        entries = [f"{each} {then}" for each in _keys(condition)]
        return self._block(f"map {reference(condition.subject)}", entries, otherwise)

    def _block(self, start: str, entries: list[str], default: str) -> str:
        names = (f"{self._stem}_key{f'_{n}' * (n > 1)}" for n in range(1, len(self._taken) + 2))
        self._taken.add(
            name := next(e for e in map("limit_{}".format, names) if e not in self._taken)
        )
        inner = [f"{each};" for each in (f"default {default}", *entries)]
        if len(line := f"{start} ${name} {{ {' '.join(inner)} }}") <= 96:
            self.lines.append(line)
        else:
            self.lines += [f"{start} ${name} {{", *(f"    {each}" for each in inner), "}"]
        return f"${name}"


def _keys(test: ValueTest) -> Iterator[str]:
    """nginx would compare plain text in any letter case, and give some words a meaning."""
    if test.subject == METHOD:
        yield from test.values
        return
    for regex in regexes_of(test):
        shown = (
            e if e.isprintable() else "".join(map("\\x{:02x}".format, e.encode())) for e in regex
        )
        yield quoted("~" + "".join(shown))
