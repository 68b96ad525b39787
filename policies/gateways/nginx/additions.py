"""More than numbers for nginx: a new limit, a dropped one, and a caller's override."""

import ipaddress
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateaudit.core.nginx_config import Directive, NginxConfig, walk
from gateaudit.ingest.capture.callers import API_KEY_HEADERS
from gateaudit.policies.gateways.building import in_networks, is_sent
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    Condition,
    apart,
    both,
    either,
    first_match,
    implies,
    negated,
)
from gateaudit.policies.gateways.imported import Edit, ImportedLimit, UnenforceableError, refusing
from gateaudit.policies.gateways.nginx.layout import Layout
from gateaudit.policies.gateways.nginx.locations import Block
from gateaudit.policies.gateways.nginx.maps import Maps, condition_of, named, reference
from gateaudit.policies.gateways.nginx.uses import Server
from gateaudit.policies.gateways.nginx.variables import Definitions
from gateaudit.policies.gateways.nginx.zones import KINDS, Zone, Zones, arguments_of, rate_text
from gateaudit.policies.gateways.values import IP, Subject, header
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy

_TAKEN_AS_IS = {
    *("name", "like", "algorithm", "match", "key", "without_key", "status", "stacking"),
    *("rate", "burst", "nodelay", "delay", "max"),
}
_SIZE = "10m"


@dataclass(frozen=True)
class Additions:
    config: NginxConfig
    servers: Sequence[Server]
    zones: Zones
    applied: dict[str, list[Directive]]
    """The lines that apply each imported limit."""
    definitions: Definitions

    def __call__(
        self,
        policy: Policy,
        pairs: Sequence[tuple[ImportedLimit, Limit | None]],
        added: Sequence[Limit],
        texts: Callable[[Path], str],
    ) -> tuple[list[Edit], list[str]]:
        words = " ".join(" ".join(each.args) for each in walk(self.config.directives))
        change = _Change(self, policy, Layout(texts), set(re.findall(r"\w+", words.lower())))
        kept = [(self.applied[own.name], limit) for own, limit in pairs if limit]
        for own in (own for own, limit in pairs if limit is None):
            with refusing(own.name):
                change.drop(own.name, [line for lines, _ in kept for line in lines], pairs)
        for zone in self.zones.values():
            if own_limits := [
                e for e in kept if getattr(self.zones.setting_of(e[0][0]), "zone", "") == zone.name
            ]:
                with refusing(own_limits[0][1].name):
                    change.override(zone, own_limits)
        for limit in added:
            with refusing(limit.name):
                change.add(limit)
        return change.edits, change.notes


@dataclass
class _Change:
    config: Additions
    policy: Policy
    layout: Layout
    taken: set[str]
    edits: list[Edit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def drop(
        self, name: str, kept: list[Directive], pairs: Sequence[tuple[ImportedLimit, Limit | None]]
    ) -> None:
        applied = self.config.applied
        gone = [line for own, limit in pairs if limit is None for line in applied[own.name]]
        if any(_same(each, other) for each in applied[name] for other in kept):
            raise UnenforceableError("its line also applies another limit, which stays")
        for block in (e for server in self.config.servers for e in server.block.and_below()):
            kind = applied[name][0].name
            inherited = block.parent.effective(kind) if block.parent else []
            if block.own(kind) and set(block.own(kind)) <= set(gone) and set(inherited) - set(gone):
                text = f"without it, {block} would inherit the limit of {inherited[0].place}"
                raise UnenforceableError(f"{text}; give it a high rate instead")
        self.edits += map(self.layout.without, applied[name])
        self.notes.append(f"'{name}' is not in the policy, so the diff removes it")

    def override(self, zone: Zone, limits: list[tuple[list[Directive], Limit]]) -> None:
        """Those callers get a zone of their own, and an empty key in the old one."""
        groups = self._overridden([limit for _, limit in limits])
        if not groups:
            return
        line, maps = zone.directive, Maps(zone.name, self.taken)
        key = (
            zone.key if re.fullmatch(r"[\w$]+", zone.key) else self.layout.word(line, zone.key_word)
        )
        usual = maps.choice(negated(either(*groups.values())), key)
        self.edits.append(Edit(line.file, line.spans[zone.key_word], usual))
        # nginx refuses to reload a zone under another key, unless its size makes it a new one.
        size = zone.word("zone=") or 0
        larger = re.sub(r"(?<=:)\d+", lambda e: str(int(e[0]) + 1), line.args[size - 1])
        self.edits.append(Edit(line.file, line.spans[size], larger))
        self.notes.append(f"the zone {zone.name} grows a little, as a reload needs for a new key")
        definitions = []
        for variants, condition in (e for e in groups.items() if e[0][0].quota is not None):
            name = self._zone_name(f"{zone.name}_override")
            definitions.append(_zone_line(variants[0], maps.choice(condition, key), name, "1m"))
            for (lines, _), variant in zip(limits, variants, strict=True):
                self.edits += (
                    self.layout.after(each, [_use_line(variant, name)]) for each in lines
                )
        self.edits.append(self.layout.before(line, [*maps.lines, *definitions]))

    def _overridden(self, limits: list[Limit]) -> dict["_Variants", Condition]:
        """The callers that get each set of numbers."""
        overrides = [dict(self.policy.overrides(each)) for each in limits]
        groups: dict[_Variants, list[Condition]] = {}
        for who in dict.fromkeys(who for each in overrides for who in each):
            pairs = zip(limits, overrides, strict=True)
            variants = _Variants(e.overridden(own[who]) if who in own else e for e, own in pairs)
            if len({each.rate for each in variants}) > 1:
                names = " and ".join(f"'{each.name}'" for each in limits)
                raise UnenforceableError(
                    f"{names} are one zone, so an override needs one rate for all"
                )
            groups.setdefault(variants, []).append(self._is(who, limits[0]))
        return {variants: either(*each) for variants, each in groups.items()}

    def _is(self, who: str, limit: Limit) -> Condition:
        subjects = self._key(limit)
        try:
            if IP in subjects or limit.without_key == "ip":
                return in_networks([str(ipaddress.ip_address(who))])
        except ValueError:
            pass
        subject = subjects[0] if len(subjects) == 1 and subjects != [IP] else self._caller()
        if subject == header("authorization"):
            raise UnenforceableError(
                "nginx cannot tell a caller by its Authorization header; "
                "`map` that to a name, and key the zone on the name"
            )
        self.notes.append(f"an override of '{limit.name}' is found by {reference(subject)}")
        return named(subject, [who])

    def _caller(self) -> Subject:
        """The variable that a log's callers come from."""
        if (origin := self.policy.identity.caller) and not origin.startswith("jwt:"):
            return _subject(origin)
        known = [header(each) for each in (*API_KEY_HEADERS, "authorization")]
        keys = " ".join(each.key for each in self.config.zones.values())
        found = [e for e in known if reference(e) in keys] or list(
            filter(self.config.definitions.is_logged, known)
        )
        if origin or len(found) != 1:
            raise UnenforceableError(
                "this config does not show which variable names a caller; "
                "use a key such as header:X-Api-Key, or set identity.caller to one"
            )
        return found[0]

    def _key(self, limit: Limit) -> list[Subject]:
        if "route" in limit.key:
            raise UnenforceableError("nginx knows no routes; use `key: path`, or a limit for each")
        words = (each for each in limit.key if each != "global")
        return [self._caller() if e in ("caller", "token") else _subject(e) for e in words]

    def add(self, limit: Limit) -> None:
        if limit.algorithm.name not in ("nginx", "concurrency"):
            burst = (limit.capacity or 1) - 1
            nearest = f"`like: nginx` with `burst: {burst}` and `nodelay: true`"
            raise UnenforceableError(f"nginx has no {limit.algorithm}; the nearest is {nearest}")
        for key in set(limit.model_dump(exclude_defaults=True)) - _TAKEN_AS_IS:
            raise UnenforceableError(f"a new limit for nginx takes no `{key}`")
        name, condition = self._zone_name(limit.name), condition_of(limit.match, self._caller)
        groups, maps = self._overridden([limit]), Maps(name, self.taken)
        places = list(self._places(limit, condition))
        if not places:
            raise UnenforceableError("no location of this config gets its requests")
        is_implied = all(implies(each, condition) for *_, reached in places for each in reached)
        key = self._key_text(limit, ALWAYS if is_implied else condition, maps)
        zones = {name: (limit, maps.choice(negated(either(*groups.values())), key))}
        for (variant,), own in (e for e in groups.items() if e[0][0].quota is not None):
            zones[self._zone_name(f"{name}_override")] = variant, maps.choice(own, key)
        defined = [_zone_line(each, own, zone, _SIZE) for zone, (each, own) in zones.items()]
        self.edits.append(self._in_http([*maps.lines, *defined]))
        for block, lines, _ in places:
            uses = [_use_line(each, zone) for zone, (each, _) in zones.items()]
            uses += self._status_lines(limit, block, is_first=not lines)
            self.edits.append(
                self.layout.after(lines[-1], uses) if lines else self._in(block, uses)
            )

    def _key_text(self, limit: Limit, condition: Condition, maps: Maps) -> str:
        subjects = self._key(limit)
        parts = [f"${{{reference(e)[1:]}}}" if subjects[1:] else reference(e) for e in subjects]
        key = f'"{" ".join(parts)}"' if parts[1:] else "".join(parts) or "all"
        is_whole = both(*map(is_sent, subjects))
        if limit.without_key in ("ip", "shared"):
            lacking = reference(IP) if limit.without_key == "ip" else "-"
            key = key if parts[1:] and lacking == "-" else maps.choice(is_whole, key, lacking)
        elif parts[1:]:
            condition = both(condition, is_whole)
        return maps.choice(condition, key)

    def _places(
        self, limit: Limit, condition: Condition
    ) -> Iterator[tuple[Block, list[Directive], list[Condition]]]:
        """Blocks that need its line, the lines of that kind in them, and the requests they get.

        It goes beside the limits that a location has, since it would replace inherited ones.
        """
        kind = KINDS[limit.rate is None]
        found: dict[object, tuple[Block, list[Directive], list[Condition]]] = {}
        for server in (each for each in self.config.servers if not each.only_redirects):
            reached = {b: e for b, e in first_match(server.entries).items() if b}
            touched = [block for block, each in reached.items() if not apart(each, condition)]
            bare = [each for each in touched if not each.effective(kind)]
            for block in touched:
                lone = block if bare == [block] and not block.locations else server.block
                owner = block.owner_of(kind) or lone
                lines = owner.own(kind)
                name = (lines[-1].file, lines[-1].spans) if lines else owner
                found.setdefault(name, (owner, lines, []))
                for line in (e for e in block.directives if e.name in ("return", "rewrite")):
                    text = f"requests that this `{line.name}` takes may not meet '{limit.name}'"
                    self.notes.append(f"{line.place}: {text}")
        for server in self.config.servers:
            for block, each in ((b, e) for b, e in first_match(server.entries).items() if b):
                lines = block.effective(kind)
                names = [(lines[-1].file, lines[-1].spans)] if lines else [block, server.block]
                for name in (name for name in names if name in found):
                    found[name][2].append(each)
        yield from found.values()

    def _status_lines(self, limit: Limit, block: Block, *, is_first: bool) -> list[str]:
        kind = KINDS[limit.rate is None]
        if block.setting(f"{kind}_dry_run", "off") == "on":
            raise UnenforceableError(f"{block} has `{kind}_dry_run on`, so it would refuse nothing")
        status = block.setting(f"{kind}_status", "503")
        if status == str(limit.status):
            return []
        is_alone = is_first and not any(each.own(kind) for each in block.and_below())
        if is_alone and not block.effective(f"{kind}_status"):
            return [f"{kind}_status {limit.status};"]
        self.notes.append(
            f"'{limit.name}' will refuse with this config's {status}, not {limit.status}"
        )
        return []

    def _in_http(self, lines: list[str]) -> Edit:
        if zones := list(self.config.zones.values()):
            return self.layout.after(zones[-1].directive, lines)
        first = next(
            (e for e in walk(self.config.config.directives) if e.name == "server" and e.block), None
        )
        if first is None:
            raise UnenforceableError("its zone belongs in `http`: give the main config too")
        return self.layout.before(first, lines)

    def _in(self, block: Block, lines: list[str]) -> Edit:
        if block.opening:
            return self.layout.inside(block.opening, lines)
        if not block.directives:
            raise UnenforceableError("this config has no server or location to apply it in")
        return self.layout.before(block.directives[0], lines)

    def _zone_name(self, wish: str) -> str:
        stem = re.sub(r"[^\w-]", "_", wish, flags=re.A)
        names = (f"{stem}{f'_{n}' * (n > 1)}" for n in range(1, len(self.taken) + 2))
        name = next(e for e in names if e not in self.config.zones and f"={e}" not in self.taken)
        self.taken.add(f"={name}")
        return name


class _Variants(tuple[Limit, ...]):
    """A zone's limits under one override. A limit itself cannot be hashed."""

    def __hash__(self) -> int:
        return hash(tuple(each.describe() for each in self))


def _same(one: Directive, other: Directive) -> bool:
    return (one.file, one.spans) == (other.file, other.spans)


def _subject(key: str) -> Subject:
    kind, _, name = key.partition(":")
    return header(name) if kind == "header" else Subject(kind, name)


def _zone_line(limit: Limit, key: str, name: str, size: str) -> str:
    if limit.rate is None:
        return f"limit_conn_zone {key} zone={name}:{size};"
    return f"limit_req_zone {key} zone={name}:{size} rate={rate_text(limit.rate)};"


def _use_line(limit: Limit, zone: str) -> str:
    return f"{KINDS[limit.rate is None]} {arguments_of(limit, zone)};"
