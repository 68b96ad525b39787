"""Which route of an Envoy route configuration gets a request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gateaudit.policies.gateways.building import (
    equals,
    escaped,
    fits,
    hosts,
    is_sent,
    starts_with,
)
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    Condition,
    both,
    chosen_where,
    either,
    negated,
    spared,
)
from gateaudit.policies.gateways.imported import Imported
from gateaudit.policies.gateways.tree import Node, plain_key
from gateaudit.policies.gateways.values import (
    HOST,
    METHOD,
    PATH,
    URL,
    InexpressibleError,
    Subject,
    header,
)

_PSEUDO_HEADERS = {":path": URL, ":method": METHOD, ":authority": HOST, "host": HOST}
_READ_KEYS = "prefix path saferegex pathseparatedprefix casesensitive headers queryparameters grpc"


@dataclass(frozen=True)
class Route:
    node: Node
    """False for requests that fit no route."""
    host: Node
    table: Node
    cluster: str
    """That of Envoy itself, if the config names it."""

    def config_for(self, http_filter: Node) -> Node | None:
        """The most specific one replaces the others. None if the filter is off here."""
        name = http_filter["name"].text
        for holder in (self.node, self.host, self.table):
            if own := holder["typed_per_filter_config"].pairs.get(name):
                return None if own["disabled"].flag() else unwrapped(own)
        return None if http_filter["disabled"].flag() else unwrapped(http_filter["typed_config"])


def unwrapped(config: Node) -> Node:
    return unwrapped(inner) if (inner := config["config"] or config["value"]) else config


class Routes:
    def __init__(self, table: Node, imported: Imported, cluster: str = "") -> None:
        self._cluster = cluster
        self._imported, nothing = imported, Node(table.file, table.line)
        self._unrouted = Route(nothing, nothing, table, cluster)
        self._hosts = {
            host: [*self._entries(host, table), (ALWAYS, Route(nothing, host, table, cluster))]
            for host in table["virtual_hosts"].items
        }

    def __iter__(self) -> Iterator[Route]:
        yield from (route for entries in self._hosts.values() for _, route in entries)
        yield self._unrouted

    def _entries(self, host: Node, table: Node) -> Iterator[tuple[Condition, Route]]:
        if host["matcher"]:
            self._imported.leave_out(host["matcher"], "the routes under a `matcher`")
        for route in host["routes"].items:
            try:
                yield _matching(route["match"]), Route(route, host, table, self._cluster)
            except InexpressibleError as reason:
                has_own = route["typed_per_filter_config"] or route["route"]["rate_limits"]
                text = f"a route with {reason}; its requests are taken to go to a later one"
                (self._imported.leave_out if has_own else self._imported.note)(route, text)

    def where(self, holds: Callable[[Route], Condition]) -> Condition:
        inside = {
            host: chosen_where([(test, holds(route)) for test, route in entries])
            for host, entries in self._hosts.items()
        }
        named = [(name, host) for host in inside for name in host["domains"].texts or ["*"]]
        named.sort(key=lambda e: (e[0] == "*", e[0].endswith("*"), "*" in e[0], -len(e[0])))
        rest = holds(self._unrouted)
        if len(inside) == 1 and rest != ALWAYS:
            # Few logs show the host, and with one virtual host nearly every request is for it.
            return both(*inside.values(), spared(negated(hosts(name for name, _ in named))))
        return chosen_where(
            [*((hosts([name]), inside[host]) for name, host in named), (ALWAYS, rest)]
        )


def _matching(match: Node) -> Condition:
    for key in (each for each in match.pairs if plain_key(each) not in _READ_KEYS.split()):
        raise InexpressibleError(f"`{key}`")
    any_case = not match["case_sensitive"].flag(default=True)
    if match["path"]:
        path = equals(PATH, [match["path"].text], any_case=any_case)
    elif stem := match["path_separated_prefix"].text:
        below = starts_with(PATH, f"{stem}/", any_case=any_case)
        path = either(equals(PATH, [stem], any_case=any_case), below)
    elif match["safe_regex"]:
        path = _whole(PATH, match["safe_regex"]["regex"].text)
    else:
        prefix = match["prefix"].text
        path = starts_with(URL if "?" in prefix else PATH, prefix, any_case=any_case)
    grpc = starts_with(header("content-type"), "application/grpc") if "grpc" in match else ALWAYS
    return both(
        path, grpc, headers_match(match["headers"]), query_matches(match["query_parameters"])
    )


def _whole(subject: Subject, regex: str) -> Condition:
    inner = regex.removeprefix("^").removesuffix("$")
    return fits(subject, f"^(?:{inner})$" if "|" in inner else f"^{inner}$")


def subject_of(name: str) -> Subject:
    if name.startswith(":") and name not in _PSEUDO_HEADERS:
        raise InexpressibleError(f"the header {name}")
    return _PSEUDO_HEADERS.get(name.lower()) or header(name)


def headers_match(matchers: Node) -> Condition:
    return both(*(_value_matches(subject_of(each["name"].text), each) for each in matchers.items))


def query_matches(matchers: Node) -> Condition:
    return both(*(_value_matches(Subject("query", e["name"].text), e) for e in matchers.items))


def _value_matches(subject: Subject, matcher: Node) -> Condition:
    def own(kind: str) -> Node:
        return matcher["string_match"][kind] or matcher[f"{kind}_match"]

    any_case = matcher["string_match"]["ignore_case"].flag()
    if matcher["range_match"]:
        raise InexpressibleError("`range_match`")
    if own("exact"):
        found = equals(subject, [own("exact").text], any_case=any_case)
    elif own("prefix"):
        found = starts_with(subject, own("prefix").text, any_case=any_case)
    elif part := own("suffix") or own("contains"):
        found = fits(subject, escaped(part.text) + "$" * bool(own("suffix")), any_case=any_case)
    elif own("safe_regex"):
        found = both(_whole(subject, own("safe_regex")["regex"].text), is_sent(subject))
    else:
        is_wanted = matcher["present_match"].flag(default=True) != matcher["invert_match"].flag()
        return is_sent(subject) if is_wanted else negated(is_sent(subject))
    if not matcher["invert_match"].flag():
        return found
    # A missing header fits no test of its value, inverted or not.
    is_there = ALWAYS if matcher["treat_missing_header_as_empty"].flag() else is_sent(subject)
    return both(negated(found), is_there)
