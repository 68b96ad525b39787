"""Conditions from the values, prefixes, regular expressions and networks that a config has."""

import ipaddress
import re
from collections.abc import Iterable

from gateaudit.policies.gateways.conditions import ALWAYS, NEVER, Condition, both, either, negated
from gateaudit.policies.gateways.values import (
    HOST,
    IP,
    METHOD,
    PATH,
    URL,
    InexpressibleError,
    Subject,
    ValueTest,
)
from gateaudit.policies.patterns import branches, is_found, matches_everything, spelled_out

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT")
TURNED_AWAY = ValueTest(Subject("key_refused"), "is", ("true",))
"""The request's credential was not accepted."""


def is_sent(subject: Subject) -> Condition:
    return ValueTest(subject, "regex", (".",)) if subject.may_be_empty else ALWAYS


def equals(subject: Subject, values: Iterable[str], *, any_case: bool = False) -> Condition:
    values = list(dict.fromkeys(values))
    if subject == IP:
        return in_networks(each for each in values if re.fullmatch(r"[\d.]{7,}|[\da-f.]*:.*", each))
    if subject == METHOD and any_case:
        values, any_case = [each.upper() for each in values], False
    if subject == METHOD:
        values = [each for each in values if re.fullmatch("[A-Z_-]+", each)]
    if subject == HOST:
        values, any_case = [each.lower() for each in values], False
    if subject in (PATH, URL):
        values = [each for each in values if each.startswith("/")]
    own = tuple(filter(None, values))
    has_case = any_case and any(each.lower() != each.upper() for each in own)
    listed = ValueTest(subject, "any_case" if has_case else "is", own) if own else NEVER
    return either(listed, negated(is_sent(subject))) if "" in values else listed


def starts_with(subject: Subject, prefix: str, *, any_case: bool = False) -> Condition:
    if subject in (PATH, URL) and prefix in ("", "/"):
        return ALWAYS
    if subject in (PATH, URL) and not prefix.startswith("/"):
        return NEVER
    if any_case or subject.kind not in ("path", "header", "field") or not prefix:
        return fits(subject, f"^{escaped(prefix)}", any_case=any_case)
    return ValueTest(subject, "prefix", (prefix,))


def hosts(names: Iterable[str]) -> Condition:
    """A `*` stands for any text."""
    names = [re.sub(r":(\d+|\*)$", "", each.lower()) for each in names]
    globs = tuple(each for each in names if "*" in each)
    wild = ALWAYS if "*" in globs else ValueTest(HOST, "glob", globs) if globs else NEVER
    return either(equals(HOST, (each for each in names if "*" not in each)), wild)


def in_networks(texts: Iterable[str], subject: Subject = IP) -> Condition:
    try:
        networks = [ipaddress.ip_network(each, strict=False) for each in texts]
    except ValueError:
        raise InexpressibleError("something other than an address or a network") from None
    if subject != IP:
        return either(*(fits(subject, _as_written(each)) for each in networks))
    return ValueTest(IP, "network", tuple(dict.fromkeys(map(str, networks)))) if networks else NEVER


def _as_written(network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> str:
    """A regular expression for its addresses, where one stands in a header."""
    if network.num_addresses == 1:
        return f"^{escaped(str(network[0]))}$"
    if network.version == 6:
        raise InexpressibleError("IPv6 networks for an address in a header")
    ranges = zip(network[0].packed, network[-1].packed, strict=True)
    octets = (range(low, high + 1) for low, high in ranges)
    texts = [r"\d+" if len(each) == 256 else "|".join(map(str, each)) for each in octets]
    return "^" + r"\.".join(f"({each})" if "|" in each else each for each in texts) + "$"


def escaped(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def fits(subject: Subject, regex: str, *, any_case: bool = False) -> Condition:
    """Whether the regular expression, in PCRE's or RE2's syntax, is found in the subject."""
    any_case, regex = any_case or regex.startswith("(?i)"), regex.removeprefix("(?i)")
    regex = re.sub(r"\(\?(?:P?<\w+>|'\w+')", "(", regex).replace("\\/", "/")
    if look := re.match(r"(\^?[^()|*+?\[]*)\(\?([!=])", regex):
        return _with_lookahead(subject, regex, look, any_case)
    own = "(?i)" * any_case + regex
    try:
        if matches_everything(own) or (subject in (PATH, URL) and regex in ("/", "^/", "^/.*")):
            return ALWAYS
    except ValueError:
        raise InexpressibleError("a regular expression that RE2 cannot run") from None
    texts, rest = spelled_out(regex[1:]) if regex.startswith("^") else ([], "")
    if texts and rest == "$" and not branches(regex)[1:] and not (any_case and subject == PATH):
        return equals(subject, texts, any_case=any_case)
    if subject == METHOD:
        return equals(METHOD, (each for each in METHODS if is_found(own, each)))
    if subject == IP:
        subject = Subject("field", "remote_addr")
    found = is_sent(subject) if regex in (".", ".+", "^.+$", "^(.+)$", "(.+)") else None
    found = found or ValueTest(subject, "regex", (own,))
    return either(found, negated(is_sent(subject))) if is_found(own, "") else found


def _with_lookahead(subject: Subject, regex: str, look: re.Match[str], any_case: bool) -> Condition:
    """RE2 has none. After a fixed start, one is the same as a second expression."""
    start, depth = look[1], 0
    for each in re.finditer(r"\\.|\[[^\]]*\]|[()]", regex[len(start) :]):
        depth += {"(": 1, ")": -1}.get(each[0], 0)
        if not depth and not branches(regex)[1:]:
            end = len(start) + each.end()
            ahead = fits(subject, f"{start}(?:{regex[look.end() : end - 1]})", any_case=any_case)
            rest = fits(subject, start + regex[end:], any_case=any_case)
            return both(rest, negated(ahead) if look[2] == "!" else ahead)
    raise InexpressibleError("a regular expression that RE2 cannot run")
