"""HAProxy's conditions: ACLs on the request, and tests of a stick table's rate."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateaudit.core.errors import PolicyError
from gateaudit.core.nginx_config import Read
from gateaudit.core.units import MAX_COUNT
from gateaudit.policies.gateways.building import (
    equals,
    escaped,
    fits,
    hosts,
    in_networks,
    is_sent,
    starts_with,
)
from gateaudit.policies.gateways.conditions import ALWAYS, NEVER, Condition, both, either, negated
from gateaudit.policies.gateways.haproxy.sections import Line, Section
from gateaudit.policies.gateways.values import (
    HOST,
    IP,
    METHOD,
    PATH,
    URL,
    InexpressibleError,
    Subject,
    header,
)

READS_A_TABLE = re.compile(r"\b(?:sc\d?|src|table)_(?!is_local|port)\w+")
_RATE = re.compile(
    r"(?:sc(\d)?|(src))_http_req_rate(?:\((\d)?,?([^)]*)\))?|(.+),table_http_req_rate\((.*)\)"
)
_FETCHES = {"path": PATH, "url": URL, "pathq": URL, "capture.req.uri": URL, "src": IP}
_FETCHES |= {"method": METHOD, "capture.req.method": METHOD}
_METHODS = {"METH_GET": ["GET", "HEAD"]}
_SHAPES = {"end": "{}$", "sub": "{}", "dir": "(^|/){}(/|$)", "dom": r"(^|\.){}(\.|:|$)"}


@dataclass(frozen=True)
class Excess:
    """A test that a rate is over a number."""

    line: Line
    position: int
    """Of that number among the line's words."""
    counter: str | None
    table: str
    key: str | None = None
    """Given where the table is read without a tracking counter."""

    @property
    def is_inclusive(self) -> bool:
        return self.line.words[self.position - 1] in ("ge", "lt")

    @property
    def most(self) -> int:
        return max(int(self.line.words[self.position]) - self.is_inclusive, 0)


Terms = dict[Excess | None, Condition]
"""It holds where a condition does, and its rate, if it has one, is exceeded."""


def subject_of(fetch: str) -> Subject:
    name, argument = re.findall(r"^([\w.]*)(?:\(([^,)]*))?", fetch)[0]
    if fetch.split(",")[1:] not in ([], ["lower"]) and not re.fullmatch(r"[\w.]+\([^)]*\)", fetch):
        raise InexpressibleError(f"a converter on `{name}`")
    if name in ("hdr", "req.hdr", "req.fhdr", "hdr_ip", "req.hdr_ip") and argument:
        return HOST if argument.lower() == "host" else header(argument)
    if name in ("urlp", "url_param") and argument:
        return Subject("query", argument)
    if name not in _FETCHES:
        raise InexpressibleError(f"the fetch `{name}`")
    return _FETCHES[name]


@dataclass(frozen=True)
class Acls:
    section: Section
    read: Read

    def terms(self, line: Line) -> Terms:
        """Of the `if` or `unless` that ends a rule."""
        start = next((at for at, e in enumerate(line.words) if e in ("if", "unless")), None)
        if start is None:
            return {None: ALWAYS}
        groups = list(self._groups(line, start + 1))
        if line.words[start] == "unless":
            groups = _product([[[(not is_so, each)] for is_so, each in group] for group in groups])
        found: Terms = {}
        for group in groups:
            for chosen in _product([[[each] for each in self._ways(*own)] for own in group]):
                rates = {each for each in chosen if isinstance(each, Excess)}
                if len(rates) > 1:
                    raise InexpressibleError("two rates that must both be exceeded")
                rate, rest = (
                    next(iter(rates), None),
                    (e for e in chosen if not isinstance(e, Excess)),
                )
                found[rate] = either(found.get(rate, NEVER), both(*rest))
        return found

    def condition(self, line: Line) -> Condition:
        terms = self.terms(line)
        if any(terms):
            raise InexpressibleError("a condition on a rate")
        return terms.get(None, NEVER)

    def reads_a_table(self, line: Line) -> bool:
        names = {each.lstrip("!") for each in line.words}
        lines = [line, *(e for e in self.section.starting("acl") if "".join(e.words[1:2]) in names)]
        return any(
            READS_A_TABLE.search(" ".join(e.words)) or "var(" in " ".join(e.words) for e in lines
        )

    def _groups(self, line: Line, at: int) -> Iterator[list[tuple[bool, list["_Test"]]]]:
        """Alternatives, each a list of ACLs that must hold, or must not."""
        group: list[tuple[bool, list[_Test]]] = []
        is_so, words = True, line.words
        while at < len(words):
            word, at = words[at].lstrip("!"), at + 1
            is_so ^= (len(words[at - 1]) - len(word)) % 2 == 1
            if word.lower() in ("||", "or"):
                yield group
                group = []
            elif word == "{":
                if "}" not in words[at:]:
                    raise InexpressibleError("a brace that is not closed")
                end = words.index("}", at)
                group, is_so, at = [*group, (is_so, [(line, at, end)])], True, end + 1
            elif word:
                own = [(e, 2, len(e.words)) for e in self.section.starting("acl", word)]
                group, is_so = [*group, (is_so, own or [(line, at - 1, at)])], True
        yield group

    def _ways(self, is_so: bool, tests: list["_Test"]) -> list[Condition | Excess]:
        """An ACL of several lines holds if any does."""
        rates = [_excess(each, is_so) for each in tests]
        if not is_so and any(rates) and tests[1:]:
            raise InexpressibleError("a rate among other tests that must not hold")
        plain = [self._test(each) for each, rate in zip(tests, rates, strict=True) if not rate]
        rest = [either(*plain) if is_so else negated(either(*plain))] if plain else []
        return [*filter(None, rates), *rest]

    def _test(self, test: "_Test") -> Condition:
        line, start, end = test
        fetch, *words = line.words[start:end] or [""]
        if fetch in ("TRUE", "FALSE", "HTTP", "always_true", "always_false"):
            return NEVER if "false" in fetch.lower() else ALWAYS
        if fetch.startswith("METH_"):
            return equals(METHOD, _METHODS.get(fetch, [fetch[5:]]))
        if fetch == "LOCALHOST":
            return in_networks(["127.0.0.0/8", "::1"])
        short = re.fullmatch(r"(path|url|hdr|urlp)_(beg|end|sub|reg|dir|dom)(.*)", fetch)
        subject, method = (
            subject_of(short[1] + short[3] if short else fetch),
            short[2] if short else "str",
        )
        any_case, values = fetch.endswith(",lower"), list[str]()
        while words and re.fullmatch(r"-[imfnMu-]", words[0]) and (flag := words.pop(0)) != "--":
            any_case |= flag == "-i"
            argument = words.pop(0) if flag in ("-m", "-f", "-u") and words else ""
            method = argument if flag == "-m" else method
            values += self._listed(argument, line.file) if flag == "-f" else []
        if "_ip" in fetch.partition("(")[0] or (method == "ip" and subject != IP):
            raise InexpressibleError("networks for an address in a header")
        return _fitting(subject, method, values + words, any_case)

    def _listed(self, name: str, config: Path) -> list[str]:
        """A copy of a config has its lists beside it."""
        parts = Path(name).parts
        for path in (config.parent.joinpath(*parts[start:]) for start in range(len(parts))[::-1]):
            if path.is_file():
                try:
                    lines = (each.strip() for each in self.read(path).splitlines())
                except PolicyError:
                    break
                return [each for each in lines if each and not each.startswith("#")]
        raise InexpressibleError(f"the list {name}, which cannot be read")


_Test = tuple[Line, int, int]


def _product(choices: Sequence[Sequence[list]]) -> list[list]:  # type: ignore[type-arg]
    found: list[list] = [[]]  # type: ignore[type-arg]
    for options in choices:
        found = [[*earlier, *each] for earlier in found for each in options]
        if len(found) > 256:
            raise InexpressibleError("too many alternatives")
    return found


def _excess(test: _Test, is_so: bool) -> Excess | None:
    line, start, end = test
    words = [each for each in line.words[start:end] if each not in ("-m", "int")]
    if not words or not (found := _RATE.fullmatch(words[0])):
        return None
    is_over = "".join(words[1:2]) in (("gt", "ge") if is_so else ("le", "lt"))
    if (
        len(words) != 3
        or not is_over
        or not re.fullmatch(r"\d{1,10}", words[2])
        or int(words[2]) > MAX_COUNT
    ):
        raise InexpressibleError("a rate that is not tested to be over a plain number")
    return Excess(
        line, end - 1, found[1] or found[3], found[4] or found[6] or "", found[2] or found[5]
    )


def _fitting(subject: Subject, method: str, values: list[str], any_case: bool) -> Condition:
    if subject == IP:
        return in_networks(values)
    if method == "found":
        return is_sent(subject)
    if method == "str":
        return (
            hosts(values)
            if subject == HOST
            else equals(subject, values, any_case=any_case or subject == METHOD)
        )
    if method == "beg":
        return either(*(starts_with(subject, each, any_case=any_case) for each in values))
    if method == "reg":
        return both(
            is_sent(subject), either(*(fits(subject, e, any_case=any_case) for e in values))
        )
    if method not in _SHAPES:
        raise InexpressibleError(f"the match `{method}`")
    texts = [escaped(each.strip("/") if method == "dir" else each) for each in values]
    listed = f"({'|'.join(texts)})" if texts[1:] else "".join(texts)
    return fits(subject, _SHAPES[method].format(listed), any_case=any_case) if texts else NEVER
