"""Which server gets a request. A log often shows neither its host nor its port."""

from collections.abc import Collection, Sequence

from gateaudit.policies.gateways.building import equals
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    both,
    chosen_where,
    either,
    negated,
    spared,
    tests_in,
)
from gateaudit.policies.gateways.nginx.lookups import host_named, host_precedence
from gateaudit.policies.gateways.nginx.uses import Server, Use, Uses
from gateaudit.policies.gateways.nginx.variables import Definitions
from gateaudit.policies.gateways.values import HOST, InexpressibleError, Subject

_PORT = Subject("field", "server_port")
_HOST_VARIABLES = {"host", "http_host", "server_name"}


class Servers:
    def __init__(self, servers: Sequence[Server], definitions: Definitions) -> None:
        self._imported, logged = definitions.imported, definitions.logged or set()
        self._logs_port, self._logs_host = _PORT.name in logged, bool(_HOST_VARIABLES & logged)
        self._all = servers
        real = [each for each in servers if self._logs_port or not each.only_redirects] or servers
        self._limited = [each for each in real if each.uses]

    def uses(self) -> Uses:
        found = dict.fromkeys(use for each in self._limited for use in each.uses)
        return {use: self._where(use) for use in found}

    def _where(self, use: Use) -> Condition:
        alike: dict[Condition, list[Server]] = {}
        for each in self._limited:
            alike.setdefault(each.uses.get(use, NEVER), []).append(each)
        found = [both(self._among(each), own) for own, each in alike.items() if own != NEVER]
        if len(alike) > 1 and not self._logs_host:
            # What holds in every server can be replayed without the host.
            found.insert(0, both(*alike, self._among(self._limited)))
        return either(*found)

    def _among(self, chosen: Collection[Server]) -> Condition:
        found = self._taken_by(chosen)
        first = next((each.block.opening for each in chosen if each.block.opening), None)
        if self._logs_host or first is None or not any(e.subject == HOST for e in tests_in(found)):
            return found
        if len(chosen) == len(self._limited):
            text = "without $host in the log, every request is taken to be for a server with limits"
            self._imported.note(first, text)
            return spared(negated(found))
        text = "servers differ in their limits: log $host, or choose one with `--server NAME`"
        self._imported.note(first, text)
        return found

    def _taken_by(self, chosen: Collection[Server]) -> Condition:
        ports = dict.fromkeys(port for each in self._all for port in each.ports)
        if not self._logs_port:
            return self._by_name(chosen, list(ports))
        alike: dict[Condition, list[str]] = {}
        for port in ports:
            alike.setdefault(self._by_name(chosen, [port]), []).append(port)
        if len(alike) == 1:
            return next(iter(alike))
        return either(
            *(both(equals(_PORT, filter(None, each)), own) for own, each in alike.items())
        )

    def _by_name(self, chosen: Collection[Server], ports: list[str]) -> Condition:
        """A request that names a server is taken to have come to one of that server's ports."""
        takers: dict[str, dict[str, Server]] = {}
        defaults = {}
        for port in ports:
            listening = [each for each in self._all if port in each.ports]
            defaults[port] = next((e for e in listening if e.ports[port]), listening[0])
            for server in listening:
                for name in (each for each in server.names if each not in ("", "_")):
                    takers.setdefault(name, {}).setdefault(port, server)
        entries = []
        for name in sorted(takers, key=host_precedence):
            try:
                entries.append((host_named(name), self._by_port(chosen, takers[name])))
            except InexpressibleError as reason:
                line = next(iter(takers[name].values())).block.own("server_name")[0]
                self._imported.note(line, f"a name with {reason} is taken to fit no request")
        return chosen_where([*entries, (ALWAYS, self._by_port(chosen, defaults))])

    def _by_port(self, chosen: Collection[Server], takers: dict[str, Server]) -> Condition:
        rivals = [each for each in takers.values() if each not in chosen]
        if len(rivals) == len(takers):
            return NEVER
        for rival in rivals:
            text = "without $server_port in the log, this server's requests look like another's"
            if rival.block.opening:
                self._imported.note(rival.block.opening, text)
        if any(each in self._limited for each in rivals):
            return equals(_PORT, (port for port, each in takers.items() if port and each in chosen))
        return ALWAYS
