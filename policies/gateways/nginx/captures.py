"""A part of a request that a regular expression has captured, as a key to count by."""

import re

from gateaudit.policies.gateways.hiding import masked
from gateaudit.policies.gateways.nginx.texts import Derived, Parts
from gateaudit.policies.gateways.values import IP, PATH, URL, Subject
from gateaudit.policies.patterns import is_found

_GROUP = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?:\?P?[<'](\w+)[>']|(?!\?)))")
_PREFIXES = {"11": 8, "11.22": 16, "11.22.33": 24, "11.22.33.44": 32}


def captures(source: Parts, regex: str, *, any_case: bool) -> dict[str, Parts | None]:
    """By each group's number and name. None where a policy has no such key."""
    found: dict[str, Parts | None] = {}
    for number, group in enumerate((each for each in _GROUP.finditer(regex) if each[1]), 1):

        def only_it(each: re.Match[str], start: int = group.start()) -> str:
            return each[0] if not each[1] else "(" if each.start() == start else "(?:"

        part = _part(source, "(?i)" * any_case + _GROUP.sub(only_it, regex))
        found |= dict.fromkeys(filter(None, (str(number), (group[2] or "").lower())), part)
    return found


def _part(source: Parts, regex: str) -> Parts | None:
    """`regex` has one group."""
    if len(source) != 1 or not isinstance(subject := source[0], Subject):
        return None
    try:
        is_found(regex, "")
        in_address = re.search(regex, "11.22.33.44") if subject == IP else None
    except (ValueError, re.error):
        return None
    if in_address and (prefix := _PREFIXES.get((in_address[1] or "").rstrip("."))):
        return (Derived(IP, ipv4_prefix=prefix),)
    if subject in (PATH, URL) and masked(regex) == regex:
        return (Derived(Subject(subject.kind, regex)),)
    # A part of a header, such as the token after `Bearer`, tells clients apart as all of it does.
    return (Derived(subject),) if subject.kind == "header" else None
