"""Kong's declarative config: `rate-limiting` and `rate-limiting-advanced`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gateaudit.core.units import SECOND, Rate
from gateaudit.policies.gateways.building import (
    TURNED_AWAY,
    equals,
    fits,
    hosts,
    in_networks,
    starts_with,
)
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    both,
    chosen_where,
    first_match,
    negated,
)
from gateaudit.policies.gateways.imported import (
    Edit,
    Imported,
    ImportedLimit,
    Numbers,
    UnenforceableError,
    tie,
)
from gateaudit.policies.gateways.rates import WINDOWS, unit_of
from gateaudit.policies.gateways.tree import Node
from gateaudit.policies.gateways.values import (
    CALLER,
    METHOD,
    PATH,
    InexpressibleError,
    Subject,
    header,
)
from gateaudit.policies.limits import Limit

_PLUGINS = {"rate-limiting": "kong", "rate-limiting-advanced": "kong-advanced"}
_UNITS = WINDOWS["kong"]
_SCOPES = ("consumer", "consumer_group", "route", "service")
_AUTHENTICATES = re.compile(r"[\w-]+-auth(?:-enc|-advanced)?|jwt|oauth2[\w-]*|openid-connect")
_OTHER_LIMITERS = re.compile(
    r"rate-?limit|service-protection|pre-function|^acl$|bot-detection|request-(?:term|size|valid)"
)


def is_kong(documents: Sequence[Node]) -> bool:
    return any(
        "_format_version" in each or each["services"].items or each["plugins"].items
        for each in documents
    )


@dataclass(frozen=True)
class _Plugin:
    node: Node
    config: Node
    scope: dict[str, str] = field(hash=False)
    """The names of the entities that it is attached to."""

    @property
    def name(self) -> str:
        return self.node["name"].text

    @property
    def precedence(self) -> tuple[int, ...]:
        """Only the most specific instance of a plugin runs."""
        return len(self.scope), *(each in self.scope for each in _SCOPES)

    def is_on(self, route: dict[str, str]) -> bool:
        return all(route.get(e) == self.scope[e] for e in ("route", "service") if e in self.scope)


class _Config:
    def __init__(self, documents: Sequence[Node], imported: Imported) -> None:
        self._imported, self._documents = imported, documents
        self._names: dict[tuple[str, str], str] = {}
        self._members: dict[str, list[str]] = {}
        found = [each for root in documents for each in self._entities(root, {})]
        self.plugins = [
            _Plugin(node, self._config_of(node), self._scope(node, scope))
            for kind, node, scope in found
            if kind == "plugin" and node["enabled"].flag(default=True)
        ]
        self.plugins.sort(key=lambda each: each.precedence, reverse=True)
        routes = [
            (node, self._scope(node, scope)) for kind, node, scope in found if kind == "route"
        ]
        ranked = [each for node, scope in routes for each in self._ranked(node, scope)]
        ranked.sort(key=lambda each: each[0], reverse=True)
        self.routes = [(when, scope) for _, when, scope in ranked] if routes else [(ALWAYS, {})]

    def _entities(
        self, parent: Node, scope: dict[str, str]
    ) -> Iterator[tuple[str, Node, dict[str, str]]]:
        yield from (("plugin", each, scope) for each in parent["plugins"].items)
        for kind in _SCOPES:
            for each in parent[f"{kind}s"].items:
                aliases = [each[key].text for key in ("name", "username", "custom_id", "id")]
                name = next(filter(None, aliases), f"line-{each.line}")
                self._names |= {(kind, alias): name for alias in aliases if alias}
                if kind == "consumer":
                    groups = [own["name"].text for own in each["groups"].items]
                    for group in filter(None, [*groups, scope.get("consumer_group")]):
                        self._members.setdefault(group, []).append(name)
                if each["enabled"].flag(default=True):
                    own = {kind: name} | ({} if kind == "consumer" else scope)
                    yield kind, each, own
                    yield from self._entities(each, own)

    def _scope(self, node: Node, nested_in: dict[str, str]) -> dict[str, str]:
        scope = dict(nested_in)
        for kind in (each for each in _SCOPES if node[each]):
            own = node[kind]
            name = own.text or own["name"].text or own["username"].text or own["id"].text
            scope[kind] = self._names.get((kind, name), name)
        if ("name" in node and "config" in node) or "_config" in node:
            # A plugin under a route belongs to that route alone, not to its service as well.
            is_nested = "route" in nested_in and not node["service"]
            scope = {key: each for key, each in scope.items() if key != "service" or not is_nested}
        return scope

    def _config_of(self, plugin: Node) -> Node:
        shared = (each["_plugin_configs"][plugin["_config"].text] for each in self._documents)
        own, base = plugin["config"], next(filter(None, shared), None)
        return replace(own or base, pairs=base.pairs | own.pairs) if base else own

    def _ranked(
        self, route: Node, scope: dict[str, str]
    ) -> Iterator[tuple[tuple[int, ...], Condition, dict[str, str]]]:
        """Each path of a route has a rank of its own."""
        names, headers = route["hosts"].texts, route["headers"].pairs
        kinds = sum(bool(route[each]) for each in ("methods", "hosts", "headers", "snis", "paths"))
        is_plain = bool(names) and not any("*" in each for each in names)
        try:
            if route["expression"]:
                raise InexpressibleError("an expression")
            rest = both(
                hosts(names) if names else ALWAYS,
                equals(METHOD, route["methods"].texts, any_case=True)
                if route["methods"]
                else ALWAYS,
                *(_header_is(name, each.texts) for name, each in headers.items()),
            )
            for path in [each.text for each in route["paths"].items] or [""]:
                regex = self._regex_in(path)
                fitting = (
                    fits(PATH, f"^{regex.removeprefix('^')}") if regex else starts_with(PATH, path)
                )
                among = (1, route.count("regex_priority", 0)) if regex else (0, len(path))
                yield (kinds, is_plain, len(headers), *among), both(fitting, rest), scope
        except InexpressibleError as reason:
            self._imported.note(route, f"a route with {reason} is told by the log's route.name")
            yield (9,), equals(Subject("field", "route.name"), [scope["route"]]), scope

    def _regex_in(self, path: str) -> str:
        """Before format 3, any path with unusual characters is one."""
        is_old = any(each["_format_version"].text[:1] in ("1", "2") for each in self._documents)
        if is_old:
            return "" if re.fullmatch(r"[\w.~/%-]*", path) else path
        return path[1:] if path.startswith("~") else ""

    def instances(self, name: str, route: dict[str, str]) -> dict[_Plugin | None, Condition]:
        """The consumers for whom each instance of a plugin runs on this route."""
        entries: list[tuple[Condition, _Plugin | None]] = []
        for plugin in (each for each in self.plugins if each.name == name and each.is_on(route)):
            consumer, group = plugin.scope.get("consumer"), plugin.scope.get("consumer_group")
            names = [consumer] if consumer else self._members.get(group, []) if group else None
            entries.append((ALWAYS if names is None else equals(CALLER, names), plugin))
        return first_match(entries)

    def passing(self, route: dict[str, str]) -> Condition:
        """The requests that get past the plugins which run before any limit."""
        own = (e for e in self.plugins[::-1] if e.is_on(route) and set(e.scope) <= set(route))
        return both(*map(_let_through, {each.name: each for each in own}.values()))

    def authentication(self, route: dict[str, str]) -> list[_Plugin]:
        return [e for e in self.plugins if _AUTHENTICATES.fullmatch(e.name) and e.is_on(route)]


def _let_through(plugin: _Plugin) -> Condition:
    config = plugin.config
    if plugin.name == "cors" and not config["preflight_continue"].flag():
        return negated(equals(METHOD, ["OPTIONS"]))
    if plugin.name == "ip-restriction":
        allowed, denied = (
            (config[a] or config[b]).texts
            for a, b in (("allow", "whitelist"), ("deny", "blacklist"))
        )
        return both(in_networks(allowed) if allowed else ALWAYS, negated(in_networks(denied)))
    is_strict = _AUTHENTICATES.fullmatch(plugin.name) and not config["anonymous"]
    return negated(TURNED_AWAY) if is_strict else ALWAYS


def _header_is(name: str, values: list[str]) -> Condition:
    if len(values) == 1 and values[0].startswith("~*"):
        return fits(header(name), values[0][2:], any_case=True)
    return equals(header(name), values, any_case=True)


def import_kong(documents: Sequence[Node], imported: Imported) -> None:
    config = _Config(documents, imported)
    for name in _PLUGINS:
        on_routes = [config.instances(name, route) for _, route in config.routes]
        for plugin in sorted(
            (e for e in config.plugins if e.name == name), key=lambda e: e.node.line
        ):
            try:
                _add(plugin, [each.get(plugin, NEVER) for each in on_routes], config, imported)
            except InexpressibleError as reason:
                imported.leave_out(plugin.node, f"this `{name}` has {reason}")
    for plugin in (each for each in config.plugins if each.name not in _PLUGINS):
        if "rate" in plugin.name and _OTHER_LIMITERS.search(plugin.name):
            imported.leave_out(plugin.node, f"the plugin `{plugin.name}`")
        elif plugin.name == "cors" and _let_through(plugin) != ALWAYS:
            imported.note(
                plugin.node, "every OPTIONS is taken to be a preflight that `cors` answers"
            )
        elif _OTHER_LIMITERS.search(plugin.name):
            imported.note(
                plugin.node, f"the plugin `{plugin.name}` is not read, and may refuse requests"
            )


def _add(plugin: _Plugin, runs: list[Condition], config: _Config, imported: Imported) -> None:
    if plugin.node["condition"] or plugin.node["ordering"]:
        raise InexpressibleError("a `condition` or an `ordering`")
    windows = list(_windows(plugin, imported))
    countings = list(_countings(plugin, runs, config))
    if not windows:
        raise InexpressibleError("no limit by the second, minute, hour, day or month")
    if not countings:
        imported.leave_out(plugin.node, f"this `{plugin.name}` runs on no route of these files")
    ladder = []
    for label, rate, numbers in windows:
        made = []
        for ending, key, when in countings:
            words = [*(plugin.scope[e] for e in _SCOPES[::-1] if e in plugin.scope)] or ["global"]
            words += [label] * (len(windows) > 1) + [ending] * (len(countings) > 1)
            name = imported.free_name("-".join(words), "-".join([*words, _PLUGINS[plugin.name]]))
            settings = _settings(plugin) | key | {"rate": str(rate)}
            scope = (
                ", ".join(f"{kind} {each}" for kind, each in plugin.scope.items()) or "everything"
            )
            origins = [(plugin.node, f"{plugin.name} on {scope}")]
            made.append(ImportedLimit(name, settings, [*origins], numbers, when))
            imported.limits.append(made[-1])
        tie(made)
        ladder += made[:1]
    imported.ladders += [ladder] * (plugin.name == "rate-limiting")
    if plugin.config["throttling"]["enabled"].flag():
        imported.note(plugin.node, "`throttling` queues requests that the policy refuses at once")


def _settings(plugin: _Plugin) -> dict[str, Any]:
    config = plugin.config
    settings: dict[str, Any] = {"like": _PLUGINS[plugin.name]}
    if config["window_type"].text == "fixed":
        settings |= {"algorithm": "fixed_window", "anchor": "epoch"}
    elif config["disable_penalty"].flag():
        settings |= {"count_rejected": False, "stacking": "together"}
    status = config.count("error_code", 429)
    return settings | ({"status": status} if 400 <= status < 600 and status != 429 else {})


def _windows(plugin: _Plugin, imported: Imported) -> Iterator[tuple[str, Rate, Numbers]]:
    config = plugin.config
    if plugin.name == "rate-limiting":
        if config["year"]:
            imported.leave_out(config["year"], "a limit by the calendar year")
        for unit in (each for each in _UNITS if config[each]):
            yield unit, _UNITS[unit].with_count(config.count(unit)), partial(_by_unit, config, unit)
        return
    counts, sizes = config["limit"].items, config["window_size"].items
    if len(counts) != len(sizes) or not counts:
        raise InexpressibleError("no `window_size` for each `limit`")
    for count, size in zip(counts, sizes, strict=True):
        own = Node(config.file, config.line, pairs={"limit": count, "window_size": size})
        if not 0 < own.count("window_size") <= 366 * 86400:
            raise InexpressibleError("a `window_size` of nothing, or of over a year")
        rate = Rate(own.count("limit"), own.count("window_size") * SECOND)
        yield str(rate).partition("/")[2], rate, partial(_by_seconds, count, size)


def _by_unit(config: Node, unit: str, limit: Limit) -> Iterator[Edit]:
    assert limit.rate
    own = unit_of(limit.rate, _UNITS, "Kong's rate-limiting")
    if own != unit and own in config:
        raise UnenforceableError(f"its plugin already has a limit by the {own}")
    yield config[unit].becomes(limit.rate.count)
    yield replace(config[unit], span=config[unit].key_span).becomes(own)


def _by_seconds(count: Node, size: Node, limit: Limit) -> Iterator[Edit]:
    assert limit.rate
    seconds, rest = divmod(limit.period_us, SECOND)
    if rest or limit.rate.calendar:
        nearest = Rate(limit.quota, max(seconds, 1) * SECOND)
        raise UnenforceableError(f"Kong's windows are whole seconds; the nearest is {nearest}")
    yield from (count.becomes(limit.quota), size.becomes(seconds))


def _countings(
    plugin: _Plugin, runs: list[Condition], config: _Config
) -> Iterator[tuple[str, dict[str, Any], Condition]]:
    """Each way in which it tells clients apart: a label, keys of a limit, and the requests."""

    def on(kind: str = "", name: str = "") -> Condition:
        entries = []
        for (when, route), own in zip(config.routes, runs, strict=True):
            own = both(own, config.passing(route)) if own != NEVER else own
            entries.append((when, own if route.get(kind, "") == name else NEVER))
        return chosen_where(entries)

    settings = plugin.config
    by = settings["limit_by"].text or settings["identifier"].text or "consumer"
    routes = [route for (_, route), own in zip(config.routes, runs, strict=True) if own != NEVER]
    is_open = config.authentication({}) == [] and not any(map(config.authentication, routes))
    is_open &= any(_AUTHENTICATES.fullmatch(each.name) for each in config.plugins)
    found: list[tuple[str, str, Condition]]
    if settings["compound_identifier"] or settings["enforce_consumer_groups"].flag():
        raise InexpressibleError("a compound identifier, or limits by `enforce_consumer_groups`")
    if by in ("service", "route"):
        found = [
            (e, "global", on(by, e)) for e in dict.fromkeys(each.get(by, "") for each in routes)
        ]
    elif by == "path":
        own = equals(PATH, [settings["path"].text])
        found = [("path", "global", both(on(), own)), ("ip", "ip", both(on(), negated(own)))]
    elif by == "consumer-group" and "consumer_group" in plugin.scope:
        found = [(by, "global", on())]
    elif by == "header":
        found = [(by, str(header(settings["header_name"].text)), on())]
    elif by in ("consumer", "credential", "ip"):
        keys = {"consumer": "caller", "credential": "token"} if not is_open else {}
        found = [(by, keys.get(by, "ip"), on())]
    else:
        raise InexpressibleError("a key that a policy does not have")
    yield from ((label, {"key": key}, when) for label, key, when in found if when != NEVER)
