"""An nginx config as limits. Each is named after its zone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gateaudit.core.errors import PolicyError
from gateaudit.core.nginx_config import Directive, NginxConfig, Read, read_nginx, walk
from gateaudit.core.yaml_document import suggest
from gateaudit.policies.gateways.building import is_sent
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    apart,
    both,
    either,
    given,
    requirements,
)
from gateaudit.policies.gateways.imported import Imported, ImportedLimit, key_of, tie
from gateaudit.policies.gateways.nginx.additions import Additions
from gateaudit.policies.gateways.nginx.locations import Block
from gateaudit.policies.gateways.nginx.logs import log_format_text, logged_variables
from gateaudit.policies.gateways.nginx.servers import Servers
from gateaudit.policies.gateways.nginx.texts import Derived
from gateaudit.policies.gateways.nginx.uses import Lines, Server, Use, Uses
from gateaudit.policies.gateways.nginx.variables import Definitions, subjects_in, variable_of
from gateaudit.policies.gateways.nginx.zones import KINDS, Zone, Zones, numbers
from gateaudit.policies.gateways.values import IP, Subject, ValueTest

_CODE = re.compile(
    r"(?:server_rewrite|rewrite|access|content)_by_lua\w*|js_(?:access|content)|perl"
)
# `limit_conn` meets only what `limit_req` lets through, and its zones are listed last.
_CONNECTIONS = {"algorithm": "concurrency", "stacking": "in_order"}
_MANY_NAMES = 4
_LIMITS_BY_ITSELF = re.compile(r"resty\.limit|\b429\b|TOO_MANY_REQUESTS")


def is_nginx(text: str) -> bool:
    blocks = r"(?:http|server|events|(?:location|upstream|map|geo)\s[^\n{]*)\s*\{"
    lines = r"(?:limit_(?:req|conn)\w*|log_format|include|access_log)\s[^{};]*;"
    return bool(re.search(rf"(?m)(?:^|[;{{}}])[ \t]*(?:{blocks}|{lines})", text))


def import_nginx(paths: Sequence[Path], read: Read, server: str | None, searches: bool) -> Imported:
    config = read_nginx(paths, PolicyError, read, searches=searches)
    imported = Imported("nginx", config.files)
    if text := log_format_text(config):
        imported.logs["format"] = text
    definitions = Definitions(imported, logged_variables(config)).read(config)
    zones, lines = Zones(walk(config.directives), imported), Lines()
    servers = [Server(each, zones, definitions, lines) for each in _server_blocks(config)]
    servers = _chosen(servers, server) if server else servers
    uses = Servers(servers, definitions).uses()
    applied: dict[str, list[Directive]] = {}
    for zone in sorted(zones.values(), key=lambda each: each.rate is None):
        own = {
            use: each
            for use, each in uses.items()
            if use.setting.zone == zone.name and each != NEVER
        }
        applied |= _add_limits(zone, _by_source(own, lines), lines, definitions)
    _note_delays(imported)
    used = {line for each in applied.values() for line in each}
    _note_the_rest(config, imported, None if server else used, zones)
    imported.restructure = Additions(config, servers, zones, applied, definitions)
    return imported


def _server_blocks(config: NginxConfig) -> list[Block]:
    """A site's file has no `http`, and a fragment no `server` either."""
    opening = next((each for each in config.directives if each.name == "http"), None)
    inner = [
        e for each in config.directives for e in (each.block if each.name == "http" else [each])
    ]
    http = Block(tuple(inner), None, opening)
    servers = [Block(each.block, http, each) for each in http.own("server") if each.block]
    if http.own("location") or not servers:
        own = ("location", "set", "if", "return", "rewrite", "server_name", "listen")
        servers.append(Block(tuple(each for each in inner if each.name in own), http))
    return servers


def _chosen(servers: list[Server], name: str) -> list[Server]:
    if found := [each for each in servers if name in each.names or name in each.ports]:
        return found
    names = dict.fromkeys(e for each in servers for e in (*each.names, *each.ports))
    raise PolicyError(f"--server: no server has this name or port; {suggest(name, names)}")


def _by_source(uses: Uses, lines: Lines) -> Uses:
    """Where a `map` gives each of many keys a name of its own, counting by the key is the same."""
    names = {
        use: _only_value(each)
        for use, each in uses.items()
        if all(isinstance(e, str) for e in use.key)
    }
    pairs = {(use.key, test) for use, test in names.items()}
    subjects = {test and test.subject for _, test in pairs}
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({test for _, test in pairs})
    if len(pairs) < _MANY_NAMES or len(subjects) > 1 or not is_one_to_one:
        return uses
    alike: dict[Use, list[Use]] = {}
    for use in uses:
        test = names.get(use)
        alike.setdefault(replace(use, key=(test.subject,)) if test else use, []).append(use)
    for use, own in alike.items():
        lines[use] = {line: block for each in own for line, block in lines[each].items()}
    return {use: either(*(uses[each] for each in own)) for use, own in alike.items()}


def _only_value(condition: Condition) -> ValueTest | None:
    """The one value that a header or a field must have."""
    tests = (each for each in requirements(condition) if isinstance(each, ValueTest))
    whole = (each for each in tests if each.subject.name and each.form in ("is", "any_case"))
    return next((replace(each, form="is") for each in whole if not each.values[1:]), None)


def _add_limits(
    zone: Zone, uses: Uses, lines: Lines, definitions: Definitions
) -> dict[str, list[Directive]]:
    """Returns the lines that apply each of the new limits."""
    imported, made = definitions.imported, dict[Use, ImportedLimit]()

    def order(use: Use) -> tuple[int, int]:
        return min((imported.files.index(each.file), each.line) for each in lines[use])

    for use in sorted(uses, key=order):
        settings, when = _counting(use, uses[use])
        places = [f"{zone.name}-{_slug(each)}" for each in lines[use].values() if _slug(each)]
        subjects = subjects_in(use.key, ALWAYS)
        key = "-".join(e.name if e.may_be_empty else e.kind for e in subjects).lower()
        is_twin = any(lines[each] == lines[use] for each in made)
        name = imported.free_name(
            zone.name, *[f"{zone.name}-{key}"] * bool(is_twin and key), *places[:1]
        )
        own = {"like": "nginx", "rate": zone.rate} if zone.rate else _CONNECTIONS
        settings |= own | dict(use.setting.numbers)
        settings |= {"status": use.status} if use.status != 503 or not zone.rate else {}
        settings |= {"dry_run": True} if use.dry_run else {}
        origins = [(zone.directive, f"the zone {zone.name}")]
        origins += [(line, f"applied to {block}") for line, block in lines[use].items()]
        made[use] = ImportedLimit(
            name, settings, [*origins], partial(numbers, zone, lines[use]), when
        )
        imported.limits.append(made[use])
        _check_the_log(made[use], subjects_in(use.key, when), zone, definitions)
        if use.dry_run:
            text = f"'{name}' is a dry run; the replay shows what it would refuse"
            imported.note(next(iter(lines[use])), text)
    named = {e.key for e in made if any(own != IP for own in subjects_in(e.key, ALWAYS))}
    if len(named) > 1:
        text = f"the key of {zone.name} has several sources, which are taken never to give one text"
        imported.note(zone.directive, text)
    for use, limit in made.items():
        if len(sharing := [each.name for own, each in made.items() if own.key == use.key]) > 1:
            limit.settings["counter"] = sharing[0]
    if len({each.key for each in made}) > 1 or len({e.setting for e in made}) < len(made):
        tie(list(made.values()))
    return {limit.name: list(lines[use]) for use, limit in made.items()}


def _slug(block: Block) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\\\w", "", block.pattern[1]).lower())[-3:])


def _counting(use: Use, when: Condition) -> tuple[dict[str, Any], Condition]:
    """nginx skips a request only if the whole key is empty."""
    subjects = list(dict.fromkeys(subjects_in(use.key, ALWAYS)))
    settings: dict[str, Any] = {"key": key_of(subjects)}
    prefix = min((e.ipv4_prefix for e in use.key if isinstance(e, Derived)), default=32)
    settings |= {"ipv4_prefix": prefix} if prefix < 32 else {}
    optional = [each for each in subjects if each.may_be_empty]
    if any(isinstance(each, Derived) and each.or_address for each in use.key):
        return settings | {"without_key": "ip"}, when
    if len(use.key) == 1 or not optional:
        return settings, given(when, both(*map(is_sent, optional)))
    if len(optional) == len(use.key):
        when = both(when, either(*map(is_sent, optional)))
    return settings | {"without_key": "shared"}, when


def _check_the_log(
    limit: ImportedLimit, needed: Iterator[Subject], zone: Zone, definitions: Definitions
) -> None:
    imported = definitions.imported
    for subject in dict.fromkeys(each for each in needed if each.kind in ("header", "field")):
        name, is_logged = variable_of(subject), definitions.is_logged(subject)
        if name in definitions.opaque:
            place, reason = definitions.opaque[name]
            if is_logged is False:
                limit.settings["enabled"] = False
                text = f"'{limit.name}' depends on ${name}, which comes from {reason}"
                imported.leave_out(place, f"{text}; add ${name} to the log_format")
            else:
                imported.note(place, f"${name} comes from {reason}, so it is read from the log")
        elif is_logged is False:
            imported.note(zone.directive, f"'{limit.name}' needs ${name}: add it to the log_format")


def _note_delays(imported: Imported) -> None:
    for limit in (each for each in imported.limits if "max" in each.settings):
        for own in (
            e for e in imported.limits if "burst" in e.settings and not apart(e.when, limit.when)
        ):
            if not own.settings.get("nodelay"):
                text = f"a request that '{own.name}' delays is taken to meet '{limit.name}' at once"
                imported.note(limit.origins[0][0], text)


def _note_the_rest(
    config: NginxConfig, imported: Imported, used: set[Directive] | None, zones: Zones
) -> None:
    for include in config.missing:
        imported.note(include, f"cannot read the include {include.args[0]}")
    text = " ".join(" ".join(each.args) for each in walk(config.directives) if each.name in KINDS)
    for each in walk(config.directives):
        if _CODE.fullmatch(each.name):
            if _LIMITS_BY_ITSELF.search("".join(each.args)):
                imported.leave_out(each, f"a limit in Lua or other code, in `{each.name}`")
            else:
                imported.note(
                    each, f"the code of `{each.name}` is not read, and may refuse requests"
                )
        elif each.name == "access_log" and any(own.startswith("if=") for own in each.args):
            imported.note(each, "this log leaves out requests that the limits may have counted")
        elif (
            each.name in KINDS and used is not None and each not in used and zones.setting_of(each)
        ):
            imported.note(
                each, f"this `{each.name}` meets no request: none gets past `return` with a key"
            )
    for zone in (
        e for e in zones.values() if not re.search(rf"(?<![\w-]){re.escape(e.name)}(?![\w-])", text)
    ):
        imported.note(zone.directive, f"the zone {zone.name} is applied nowhere in these files")
