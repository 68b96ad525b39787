"""Which zones apply to which requests of one server, and under which key."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from gateaudit.core.nginx_config import Directive
from gateaudit.policies.gateways.building import is_sent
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
from gateaudit.policies.gateways.nginx.locations import Block, Entries, choices, chosen_for
from gateaudit.policies.gateways.nginx.rewriting import Exit, Script
from gateaudit.policies.gateways.nginx.texts import Derived, Parts
from gateaudit.policies.gateways.nginx.variables import VARIABLE, Definitions, Variables
from gateaudit.policies.gateways.nginx.zones import KINDS, Setting, Zones
from gateaudit.policies.gateways.values import METHOD, PATH, InexpressibleError, Subject

_MOST_REDIRECTS = 4


@dataclass(frozen=True)
class Use:
    setting: Setting
    key: Parts
    status: int
    dry_run: bool


Uses = dict[Use, Condition]
Lines = dict[Use, dict[Directive, Block]]
"""Those that each use comes from, with the block that has them."""


class Server:
    def __init__(self, block: Block, zones: Zones, definitions: Definitions, lines: Lines) -> None:
        self.block, self._zones, self._lines = block, zones, lines
        self._imported = definitions.imported
        self.names = [name for each in block.own("server_name") for name in each.args]
        # A fragment's server has a name that it does not show.
        first = "".join(self.names[:1]) if block.opening else "server"
        self._variables = Variables(definitions, first.lstrip("."))
        listens = [each.args for each in block.own("listen") if each.args] or [("80",)]
        self.ports = {
            _port(each[0]): bool({"default_server", "default"} & set(each)) for each in listens
        }
        """For each, whether it is the default server there."""

    @cached_property
    def entries(self) -> Entries:
        return choices(self.block, self._imported)

    @cached_property
    def uses(self) -> Uses:
        if not any(each.effective(kind) for each in self.block.and_below() for kind in KINDS):
            return {}
        script = Script.of(self.block, self._variables)
        chosen = [
            (
                test,
                {}
                if block is None or block.effective("internal")
                else self._in(block, script.variables),
            )
            for test, block in self.entries
        ]
        found = {
            use: chosen_where([(test, own.get(use, NEVER)) for test, own in chosen])
            for use in dict.fromkeys(use for _, own in chosen for use in own)
        }
        return self._after(script.exits, found, 0)

    @property
    def only_redirects(self) -> bool:
        """As the server does that sends plain HTTP on to HTTPS."""
        blocks = [self.block, *(e for e in self.block.locations if e.pattern[1] == "/")]
        answers = (each for block in blocks for each in block.own("return"))
        return any(re.match(r"30\d|https?:", "".join(each.args[:1])) for each in answers) and all(
            e.pattern[1] == "/" or "well-known" in e.pattern[1] for e in self.block.locations
        )

    def _in(self, block: Block, variables: Variables, depth: int = 0) -> Uses:
        if block.pattern[0] in ("~", "~*"):
            variables = variables.with_captures(block.pattern[1], block.pattern[0] == "~*")
        script = Script(variables) if block is self.block else Script.of(block, variables)
        found = self._applied(block, script.variables)
        for fallback in (each for each in block.own("try_files") if each.args):
            later = self._at(fallback.args[-1], fallback, script.variables, depth) or {}
            # nginx applies each kind of limit once, so another location's counts in want of one.
            free = {kind: negated(_met(found, kind)) for kind in KINDS}
            for use, own in later.items():
                if (when := both(own, free[use.setting.kind])) != NEVER:
                    text = "`try_files` is taken to find no file, so its last URI's limits apply"
                    self._imported.note(fallback, text)
                    found[use] = either(found.get(use, NEVER), when)
        return self._after(script.exits, found, depth)

    def _after(self, exits: list[Exit], staying: Uses, depth: int) -> Uses:
        found = staying
        for each in reversed(exits):
            if each.target is None:
                is_plain = all(e.subject in (PATH, METHOD) for e in tests_in(each.when))
                rest = negated(each.when) if is_plain else spared(each.when)
                found = {use: both(own, rest) for use, own in found.items()}
                continue
            there = (
                self._at(each.target, each.directive, each.variables, depth)
                if each.target
                else None
            )
            there = staying if there is None else there
            found = {
                use: _switched(each.when, there.get(use, NEVER), found.get(use, NEVER))
                for use in found | there
            }
        return {use: own for use, own in found.items() if own != NEVER}

    def _at(self, uri: str, line: Directive, variables: Variables, depth: int) -> Uses | None:
        """None if it cannot be told where the URI leads."""
        path = uri.partition("?")[0]
        if uri.startswith("=") or depth >= _MOST_REDIRECTS:
            return None
        if uri.startswith("@"):
            block = self._named(uri)
        elif path.startswith("/"):
            block = chosen_for(self.entries, VARIABLE.sub("x", path))
            variables = variables if "$" in path else variables.after("uri", {(path,): ALWAYS})
        else:
            block = None
        if line.name == "rewrite" and ("$" in path or block is None):
            where = f"to lead to {block}" if block else "not to change the location"
            self._imported.note(line, f"this `rewrite` is taken {where}")
        return self._in(block, variables, depth + 1) if block else None

    def _named(self, name: str) -> Block | None:
        return next((e for e in self.block.locations if "".join(e.pattern) == name), None)

    def _applied(self, block: Block, variables: Variables) -> Uses:
        found: Uses = defaultdict(lambda: NEVER)
        for kind in KINDS:
            stated = block.setting(f"{kind}_status", "503")
            status = self._as_logged(block, int(stated) if stated.isdecimal() else 503)
            dry_run = block.setting(f"{kind}_dry_run", "off").lower() == "on"
            for line in block.effective(kind):
                if not (setting := self._zones.setting_of(line)):
                    continue
                try:
                    keys = variables.text(self._zones[setting.zone].key)
                except InexpressibleError as reason:
                    self._imported.leave_out(line, f"the zone's key has {reason}")
                    continue
                for use in (Use(setting, key, status, dry_run) for key in keys if key):
                    found[use] = keys[use.key]
                    self._lines.setdefault(use, {})[line] = block.owner_of(kind) or block
                if block.setting("access_log", "") == "off" and block.opening:
                    text = (
                        f"requests to {block} count in the zone {setting.zone}, but are not logged"
                    )
                    self._imported.note(block.effective("access_log")[0], text)
        return dict(found)

    def _as_logged(self, block: Block, status: int) -> int:
        """An `error_page` may give a refusal another status."""
        page = next((e for e in block.effective("error_page") if str(status) in e.args[:-1]), None)
        if page is None:
            return status
        uri, change = page.args[-1], next((e for e in page.args[:-1] if e.startswith("=")), "")
        target = chosen_for(self.entries, uri) if uri.startswith("/") else self._named(uri)
        answer = next((each.args for each in target.own("return")), ()) if target else ()
        # A `return` with a text keeps the error's own status, unless `=` hands that over.
        own = change[1:] or ("".join(answer[:1]) if change or not answer[1:] else "")
        if re.fullmatch(r"[45]\d\d", own):
            return int(own)
        if change or "://" in uri:
            self._imported.note(page, f"this `error_page` hides the status {status} of a refusal")
        return status


def _met(uses: Uses, kind: str) -> Condition:
    """The requests that have a key for some limit of this kind."""

    def has(part: object) -> Condition:
        subject = part.subject if isinstance(part, Derived) and not part.or_address else part
        return is_sent(subject) if isinstance(subject, Subject) else ALWAYS

    own = ((use, each) for use, each in uses.items() if use.setting.kind == kind)
    return either(*(both(each, either(*map(has, use.key))) for use, each in own))


def _switched(condition: Condition, then: Condition, otherwise: Condition) -> Condition:
    if then == otherwise:
        return then
    return chosen_where([(condition, then), (ALWAYS, otherwise)])


def _port(address: str) -> str:
    found = re.search(r"(?:^|:)(\d+)$", address)
    return found[1] if found else "" if address.startswith("unix:") else "80"
