"""Blocks, what they inherit, and which location nginx chooses for a path."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gateaudit.core.nginx_config import Directive
from gateaudit.policies.gateways.building import equals, fits, starts_with
from gateaudit.policies.gateways.conditions import ALWAYS, Condition, both, either, implies, negated
from gateaudit.policies.gateways.imported import Imported
from gateaudit.policies.gateways.values import PATH, InexpressibleError

_PASSES = re.compile(r"(?:proxy|fastcgi|uwsgi|scgi|memcached|grpc)_pass")


@dataclass(frozen=True, eq=False)
class Block:
    directives: tuple[Directive, ...]
    parent: "Block | None" = None
    opening: Directive | None = None
    """None for the `http` and the `server` that a fragment leaves out."""

    def own(self, name: str) -> list[Directive]:
        return [each for each in self.directives if each.name == name]

    def owner_of(self, name: str) -> "Block | None":
        """A block inherits a directive only if it has none of that name."""
        return self if self.own(name) else self.parent and self.parent.owner_of(name)

    def effective(self, name: str) -> list[Directive]:
        return (self.owner_of(name) or self).own(name)

    def setting(self, name: str, default: str) -> str:
        return next((each.args[0] for each in self.effective(name) if each.args), default)

    @cached_property
    def locations(self) -> list["Block"]:
        return [Block(each.block, self, each) for each in self.own("location") if each.args]

    def and_below(self) -> Iterator["Block"]:
        yield self
        for each in self.locations:
            yield from each.and_below()

    @cached_property
    def pattern(self) -> tuple[str, str]:
        """A location's modifier, and its path or regular expression."""
        args = self.opening.args if self.opening and self.opening.name == "location" else ("",)
        modifier, rest = re.findall(r"(?s)^(=|\^~|~\*?|@|)(.*)", args[0])[0]
        return modifier, args[1] if args[1:] else rest

    def __str__(self) -> str:
        opening = self.opening
        if opening and opening.name == "location":
            return " ".join(("location", *opening.args))
        return "the server" if self.parent and opening else "all servers"


Entries = list[tuple[Condition, Block | None]]
"""The first that fits is chosen. With None, nginx redirects the request to a final slash."""


def choices(server: Block, imported: Imported) -> Entries:
    settled, tentative = _level(server, imported)
    return [*settled, *tentative, (ALWAYS, server)]


def chosen_for(entries: Entries, path: str) -> Block | None:
    return next(block for each, block in entries if implies(equals(PATH, [path]), each))


def _level(block: Block, imported: Imported) -> tuple[Entries, Entries]:
    """The choices that end the search, and those that a regular expression above still beats."""
    exact, prefixes, regexes = (
        [each for each in block.locations if each.pattern[0] in modifiers]
        for modifiers in (("=",), ("", "^~"), ("~", "~*"))
    )
    if block.pattern[0] in ("~", "~*"):
        exact, prefixes = [], []
    paths = {each.pattern[1] for each in (*exact, *prefixes)}
    settled: Entries = [(equals(PATH, [each.pattern[1]]), each) for each in exact]
    for each in (*exact, *prefixes):
        stem = each.pattern[1].removesuffix("/")
        if stem not in paths and any(_PASSES.fullmatch(e.name) for e in each.directives):
            settled.append((equals(PATH, [stem] if stem else []), None))
    tentative: Entries = []
    guarded: list[Condition] = []
    for each in sorted(prefixes, key=lambda each: -len(each.pattern[1])):
        modifier, path = each.pattern
        own = starts_with(PATH, path)
        longer = (e for e in (p.pattern[1] for p in prefixes) if e != path and e.startswith(path))
        is_longest = both(own, negated(either(*(starts_with(PATH, e) for e in longer))))
        inner_settled, inner_tentative = _level(each, imported)
        settled += [(both(is_longest, test), inner) for test, inner in inner_settled]
        tentative += [*((both(own, test), inner) for test, inner in inner_tentative), (own, each)]
        guarded += [is_longest] * (modifier == "^~")
    for each in regexes:
        try:
            found = fits(PATH, each.pattern[1], any_case=each.pattern[0] == "~*")
        except InexpressibleError as reason:
            assert each.opening
            text = f"a location with {reason}; its requests are taken to go elsewhere"
            (imported.leave_out if _sets_limits(each) else imported.note)(each.opening, text)
            continue
        own = both(found, negated(either(*guarded)))
        settled += [*((both(own, e), inner) for e, inner in _level(each, imported)[0]), (own, each)]
    return settled, tentative


def _sets_limits(block: Block) -> bool:
    return any(each.own("limit_req") or each.own("limit_conn") for each in block.and_below())
