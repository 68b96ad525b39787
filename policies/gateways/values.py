"""A test of one value of a request, and what can be told of two such tests without any request."""

import ipaddress
import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from gateaudit.policies.patterns import is_found, literal_starts, wildcards

Form = Literal["is", "any_case", "prefix", "glob", "regex", "network"]


class InexpressibleError(Exception):
    """A policy has no words for this. The message says what, and quotes no value of the config."""


@dataclass(frozen=True)
class Subject:
    """A part of a request. `kind` is a key of a `match`, and some kinds need a `name`.

    That of a path or a URL is a regular expression, whose group is the part that is meant.
    """

    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else self.kind

    @property
    def may_be_empty(self) -> bool:
        return self.kind in ("header", "field", "query", "caller", "token")


PATH, URL, HOST, METHOD, IP, CALLER = map(
    Subject, ("path", "url", "host", "method", "ip", "caller")
)


CREDENTIAL = Subject("token")


def header(name: str) -> Subject:
    if not re.fullmatch(r"[\w.-]+", name, re.A):
        raise InexpressibleError("a header's name that is missing, or is none")
    return Subject("header", name.replace("_", "-").title())


@dataclass(frozen=True)
class ValueTest:
    """Holds if the subject fits any of the values. One that a request lacks fits none."""

    subject: Subject
    form: Form
    values: tuple[str, ...]

    def without(self, other: "ValueTest") -> "ValueTest":
        """Less the values that the other covers."""
        return replace(self, values=tuple(e for e in self.values if not other.covers(self.form, e)))

    def near(self, other: "ValueTest") -> "ValueTest":
        """Less the values that cannot hold together with the other."""
        return replace(self, values=tuple(e for e in self.values if other.may_meet(self.form, e)))

    def covers(self, form: Form, value: str) -> bool:
        """Whether it surely holds wherever that value fits."""
        if self.form == "regex" and "." in self.values:
            return True
        if form == "network":
            network = _network(value)
            wider = (network.supernet(n) for n in range(network.prefixlen + 1))
            return any(str(each) in _members(self) for each in wider)
        if form == "is" or (form == "any_case" and self.form == "any_case"):
            return self.holds_of(value)
        if self.form == "prefix" and form != "any_case" and not value.startswith("(?i)"):
            return all(each.startswith(self.values) for each in _starts(form, value))
        return form == self.form and value in _members(self)

    def may_meet(self, form: Form, value: str) -> bool:
        if form == "network":
            network = _network(value)
            return self.covers(form, value) or any(
                network.overlaps(each) for each in _smaller(self, network.prefixlen)
            )
        if form == "is" or (form == "any_case" and self.form == "any_case"):
            return self.holds_of(value)
        if self.form == "is":
            return any(map(ValueTest(self.subject, form, (value,)).holds_of, self.values))
        theirs = tuple(each.lower() for each in _starts(form, value))
        return any(
            own.startswith(theirs) or any(each.startswith(own) for each in theirs)
            for own in _lower_starts(self)
        )

    def holds_of(self, text: str) -> bool:
        if self.form in ("is", "any_case"):
            return (text if self.form == "is" else text.lower()) in _members(self)
        if self.form == "prefix":
            return text.startswith(self.values)
        regexes = [f"^(?:{wildcards(self.values, '.*')})$"] if self.form == "glob" else self.values
        return any(is_found(each, text) for each in regexes)

    def __hash__(self) -> int:
        # A list of addresses or keys can have thousands of values.
        return hash((self.subject, self.form, len(self.values), self.values[:1], self.values[-1:]))


@cache
def _members(test: ValueTest) -> frozenset[str]:
    return frozenset(map(str.lower, test.values) if test.form == "any_case" else test.values)


@cache
def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(text)


@cache
def _smaller(test: ValueTest, length: int) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return [each for each in map(_network, test.values) if each.prefixlen > length]


@cache
def _lower_starts(test: ValueTest) -> list[str]:
    return [each.lower() for value in test.values for each in _starts(test.form, value)]


def _starts(form: Form, value: str) -> tuple[str, ...]:
    if form == "regex":
        return literal_starts(value)
    return (re.split(r"\*", value)[0] if form == "glob" else value,)
