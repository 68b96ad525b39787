"""An Envoy config, its rate limit service's config, or both, as limits."""

from collections.abc import Sequence
from functools import partial

from gateaudit.core.errors import PolicyError
from gateaudit.core.yaml_document import suggest
from gateaudit.policies.gateways.conditions import NEVER, Condition, apart, either
from gateaudit.policies.gateways.envoy.descriptors import Counter, descriptors_of
from gateaudit.policies.gateways.envoy.local import add_local_limits, status_in
from gateaudit.policies.gateways.envoy.logs import log_format_of
from gateaudit.policies.gateways.envoy.routes import Route, Routes, unwrapped
from gateaudit.policies.gateways.envoy.service import (
    add_service_limits,
    counters_of,
    guessed_counters,
    is_service_config,
)
from gateaudit.policies.gateways.imported import Imported
from gateaudit.policies.gateways.tree import Node

_MARKS = ("static_resources", "http_filters", "virtual_hosts", "token_bucket")
_DECIDES_FIRST = ("ext_authz", "jwt_authn", "rbac", "cors", "lua", "wasm", "ext_proc", "oauth2")


def is_envoy(documents: Sequence[Node]) -> bool:
    nodes = (each for root in documents for each in root.walk() if each.pairs)
    return any(map(is_service_config, documents)) or any(m in e for e in nodes for m in _MARKS)


def import_envoy(documents: Sequence[Node], imported: Imported, server: str | None) -> None:
    services = [each for each in documents if is_service_config(each)]
    nodes = [each for root in documents for each in root.walk() if each.pairs]
    manager = _manager(nodes, imported, server)
    tables = [each for each in nodes if "virtual_hosts" in each]
    if manager is None:
        _add_fragment(nodes, tables, imported)
    else:
        if log_format := log_format_of(manager):
            imported.logs["format"] = log_format
        wanted = manager["rds"]["route_config_name"].text
        table = manager["route_config"] or next(
            (e for e in tables if e["name"].text == wanted), None
        )
        if table is None:
            imported.leave_out(
                manager, "whatever its routes set, since they are not in these files"
            )
        routes = Routes(
            table or manager["route_config"], imported, documents[0]["node"]["cluster"].text
        )
        services = _add_filters(manager["http_filters"].items, routes, services, imported)
    for service in services:
        add_service_limits(
            service, guessed_counters(service, imported), {}, imported, is_guessed=True
        )


def _kind(http_filter: Node) -> str:
    names = (http_filter["name"], *(http_filter["typed_config"][e] for e in ("@type", "type_url")))
    text = " ".join(each.text for each in names).lower().replace("rate_limit", "ratelimit")
    return next((e for e in ("local_ratelimit", "ratelimit", *_DECIDES_FIRST) if e in text), "")


def _manager(nodes: list[Node], imported: Imported, server: str | None) -> Node | None:
    """A log does not say which listener a request came to, so only one is read."""
    managers = [each for each in nodes if "http_filters" in each]
    if server:
        listeners = {
            name: [e for e in each.walk() if e in managers]
            for each in nodes
            if "filter_chains" in each
            for name in (each["name"].text, each["address"]["socket_address"]["port_value"].text)
        }
        if not listeners.get(server):
            hint = suggest(server, filter(None, listeners))
            raise PolicyError(f"--server: no listener has this name or port; {hint}")
        managers = listeners[server]
    limited = [e for e in managers if any("ratelimit" in _kind(f) for f in e["http_filters"].items)]
    for each in limited[1:]:
        imported.leave_out(
            each, "the limits of a further listener; choose one with `--server PORT`"
        )
    for each in (e for e in managers if limited and e not in limited):
        imported.note(
            each, "the log is taken to have no requests to this listener, which has no limits"
        )
    for each in (e for e in nodes if "network.local_ratelimit" in e["name"].text):
        imported.leave_out(each, "a limit on connections")
    return next(iter(limited or managers), None)


def _add_filters(
    filters: list[Node], routes: Routes, services: list[Node], imported: Imported
) -> list[Node]:
    """Returns the services' configs that no filter asks."""
    unasked = list(services)
    for position, own in enumerate(filters):
        kind, config = _kind(own), unwrapped(own["typed_config"] or own)
        if kind == "local_ratelimit":
            add_local_limits(own, routes, imported)
        elif kind == "ratelimit":
            asked = [each for each in services if each["domain"].text == config["domain"].text]
            unasked = [each for each in unasked if each not in asked]
            if not asked:
                imported.leave_out(own, "the limits of the rate limit service; give its config too")
            for service in asked:
                _add_service(own, config, service, routes, imported)
        elif kind and any("ratelimit" in _kind(each) for each in filters[position:]):
            imported.note(own, f"the {kind} filter is taken to answer no request before the limits")
    return unasked


def _add_service(
    own: Node, config: Node, service: Node, routes: Routes, imported: Imported
) -> None:
    found: dict[Route, dict[Counter, Condition]] = {}
    for route in routes:
        if (chosen := route.config_for(own)) is not None:
            for sent in descriptors_of(route, chosen, config["stage"].text or "0", imported):
                for counter, when in counters_of(service, sent).items():
                    counters = found.setdefault(route, {})
                    counters[counter] = either(counters.get(counter, NEVER), when)

    def on_route(counter: Counter, route: Route) -> Condition:
        return found.get(route, {}).get(counter, NEVER)

    counters = {e: routes.where(partial(on_route, e)) for each in found.values() for e in each}
    earlier = len(imported.limits)
    add_service_limits(service, counters, status_in(config["rate_limited_status"]), imported)
    new = imported.limits[earlier:]
    for limit in new if earlier else ():
        if all(each is limit or apart(each.when, limit.when) for each in new):
            limit.settings["stacking"] = "in_order"
        else:
            imported.note(
                own, "what an earlier filter refuses is taken to count in the service too"
            )


def _add_fragment(nodes: list[Node], tables: list[Node], imported: Imported) -> None:
    """Routes without their listener, or one filter, as Istio's EnvoyFilter has it."""
    buckets = [each for each in nodes if "token_bucket" in each and "entries" not in each]
    names = {
        name: own
        for each in (e for table in tables[:1] for e in table.walk())
        for name, own in each["typed_per_filter_config"].pairs.items()
        if unwrapped(own) in buckets
    }
    for name, own in names.items():
        named = Node(own.file, own.line, pairs={"name": Node(own.file, own.line, name)})
        add_local_limits(named, Routes(tables[0], imported), imported)
    rest = [e for e in buckets if not (tables and e in set(tables[0].walk()))]
    for each in rest:
        if rest[1:] or names:
            imported.leave_out(each, "a local rate limit, since its routes are not in these files")
            continue
        imported.note(
            each, "its routes are not in these files, so it is taken to apply to every request"
        )
        nothing = Node(each.file, each.line)
        add_local_limits(
            Node(each.file, each.line, pairs={"typed_config": each}),
            Routes(nothing, imported),
            imported,
        )
