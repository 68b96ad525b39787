"""`map` and `geo` blocks, as the requests that get each result."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterator

from gateaudit.core.nginx_config import Directive
from gateaudit.policies.gateways.building import hosts, in_networks
from gateaudit.policies.gateways.conditions import ALWAYS, Condition, both, first_match, negated
from gateaudit.policies.gateways.nginx.texts import Parts, has_regex, is_one_of
from gateaudit.policies.gateways.values import HOST, InexpressibleError, Subject

Result = tuple[str, str]
"""Its text, and the entry's key if the text may name what that has captured."""


def map_results(block: Directive, source: Parts) -> dict[Result, Condition]:
    """Whole texts come first, in any letter case, and then regular expressions in their order."""
    has_hosts = any(each.name == "hostnames" and not each.args for each in block.block)
    whole: dict[str, list[str]] = defaultdict(list)
    regexes, wildcards = [], []
    for entry in (each for each in block.block if each.args and each.name != "default"):
        key, result = entry.name, entry.args[0]
        if key.startswith("~"):
            found = has_regex(source, re.sub(r"^~\*?", "", key), any_case=key.startswith("~*"))
            # nginx tries no regular expression on empty text.
            names = "|".join([r"\d", *re.findall(r"\(\?P?[<'](\w+)", key)])
            own = result, key if re.search(rf"\$\{{?(?:{names})", result) else ""
            regexes.append((both(found, negated(is_one_of(source, [""]))), own))
        elif has_hosts and re.search(r"^\.|\*", key):
            if source != (HOST,):
                raise InexpressibleError("wildcards on something other than the host")
            wildcards.append((key, result))
        else:
            whole[result].append(key.removeprefix("\\"))
    entries = [(is_one_of(source, keys, any_case=True), (each, "")) for each, keys in whole.items()]
    wildcards.sort(key=lambda each: host_precedence(each[0]))
    entries += [(host_named(key), (result, "")) for key, result in wildcards]
    return first_match([*entries, *regexes, (ALWAYS, (_default(block), ""))])


def host_precedence(name: str) -> tuple[int, int]:
    """A whole name; the longest wildcard at the start, then at the end; a regular expression."""
    rank = 3 if name[:1] == "~" else 1 if name[:1] in ("*", ".") else 2 * name.endswith("*")
    return rank, -len(name.lstrip("*")) * (rank in (1, 2))


def host_named(name: str) -> Condition:
    if name.startswith("~"):
        return has_regex((HOST,), name[1:], any_case=True)
    return hosts([name[1:], f"*{name}"] if name.startswith(".") else [name])


def geo_results(block: Directive, source: Parts) -> dict[str, Condition]:
    """The smallest network that holds the address decides."""
    subject = source[0] if len(source) == 1 else None
    if not isinstance(subject, Subject) or any(each.name == "proxy" for each in block.block):
        raise InexpressibleError("networks for another address than the client's")
    results: dict[ipaddress.IPv4Network | ipaddress.IPv6Network, str] = {}
    for entry in (each for each in block.block if each.args and each.name != "default"):
        for network in _networks(entry.args[0] if entry.name == "delete" else entry.name):
            if entry.name == "delete":
                results.pop(network, None)
                continue
            if "-" in entry.name:
                # Of ranges that overlap, the later one holds.
                results = {e: own for e, own in results.items() if not _is_within(e, network)}
            results[network] = entry.args[0]
    alike: dict[tuple[int, str], list[str]] = defaultdict(list)
    for network in sorted(results, key=lambda each: -each.prefixlen):
        alike[network.prefixlen, results[network]].append(str(network))
    entries = [(in_networks(each, subject), result) for (_, result), each in alike.items()]
    return first_match([*entries, (ALWAYS, _default(block))])


_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _is_within(inner: _Network, outer: _Network) -> bool:
    return inner.prefixlen >= outer.prefixlen and inner.network_address in outer


def _networks(text: str) -> Iterator[_Network]:
    try:
        first, is_range, last = text.partition("-")
        if is_range:
            ends = ipaddress.ip_address(first), ipaddress.ip_address(last)
            yield from ipaddress.summarize_address_range(*ends)
        else:
            yield ipaddress.ip_network(text, strict=False)
    except (ValueError, TypeError):
        raise InexpressibleError("something other than an address or a network") from None


def _default(block: Directive) -> str:
    return next((e.args[0] for e in reversed(block.block) if e.name == "default" and e.args), "")
