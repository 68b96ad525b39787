"""An imported config as the text of a policy, with a comment on where each limit comes from."""

import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import yaml

from gateaudit.core.yaml_document import Dumper, to_yaml
from gateaudit.policies.gateways.building import escaped
from gateaudit.policies.gateways.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    Either,
    Not,
    Spared,
    alternatives,
    either,
    requirements,
)
from gateaudit.policies.gateways.hiding import masked, regexes_of, without_secrets
from gateaudit.policies.gateways.imported import Imported, ImportedLimit, Placed
from gateaudit.policies.gateways.values import PATH, Subject, ValueTest
from gateaudit.policies.match import DIGEST
from gateaudit.policies.patterns import confined

Raw = dict[str, Any]
_WIDTH = 100
_MOST_ORIGINS = 8
_FIRST_KEYS = ("like", "algorithm", "key", "without_key", "rate", "max")


def settings_of(imported: Imported, limit: ImportedLimit) -> Raw:
    """The limit as a policy states it."""

    def widened(subject: Subject) -> None:
        text = f"'{limit.name}' tests the {subject} for a secret; the policy takes any value there"
        imported.note(limit.origins[0][0], text)

    own = {"name": limit.name} | dict.fromkeys(_FIRST_KEYS) | limit.settings
    for key, condition in (("match", limit.when), ("refuses", limit.refuses)):
        if condition != ALWAYS:
            own[key] = _match(without_secrets(condition, widened))
    if limit.also_denied not in (ALWAYS, NEVER):
        own["also_denied"] = _match(without_secrets(limit.also_denied, widened))
    return {key: value for key, value in own.items() if value is not None}


def _match(condition: Condition) -> Raw | list[Raw]:
    """A list means any of its matches."""
    parts = [_keys(each) for each in _with_globs(alternatives(condition))]
    return parts[0] if len(parts) == 1 else parts


def _with_globs(parts: Iterable[Condition]) -> Iterator[Condition]:
    """A path, and all that is below it, is written as `/api/**`."""
    tests = {e.form: e for e in parts if isinstance(e, ValueTest) and e.subject == PATH}
    exact, prefixes = (tests[e].values if e in tests else () for e in ("is", "prefix"))
    trees = [e for e in exact if f"{e}/" in prefixes and not re.search(r"[*{?]|/$", e)]
    if trees:
        yield ValueTest(PATH, "glob", tuple(f"{each}/**" for each in trees))
    for part in parts:
        if trees and isinstance(part, ValueTest) and part in (tests["is"], tests["prefix"]):
            stems = trees if part.form == "is" else [f"{each}/" for each in trees]
            part = ValueTest(PATH, part.form, tuple(e for e in part.values if e not in stems))
        if not isinstance(part, ValueTest) or part.values:
            yield part


def _keys(condition: Condition) -> Raw:
    found: Raw = {}
    parts = requirements(condition)
    for part in (each for each in parts if not isinstance(each, Not | Spared)):
        if isinstance(part, ValueTest):
            own = _test(part)
        else:
            inner = _match(part) if isinstance(part, Either) else _keys(part)
            own = {"any": inner} if isinstance(inner, list) else inner
        if set(own) & set(found):
            found.setdefault("all", []).append(own)
        else:
            found |= own
    for key, kind in (("unless", Not), ("exclude", Spared)):
        if unwanted := [each.part for each in parts if isinstance(each, kind)]:
            own = {key: _match(either(*unwanted))}
            found = found | own if key not in found else {"all": [found], **own}
    return found


def _test(test: ValueTest) -> Raw:
    kind, name, values = test.subject.kind, test.subject.name, list(test.values)
    if test.form == "any_case":
        listed = "|".join(map(escaped, values))
        regexes = [f"(?i)^({listed})$" if values[1:] else f"(?i)^{listed}$"]
    else:
        regexes = list(regexes_of(test))
    if kind == "key_refused":
        return {kind: True}
    if kind == "token":
        return {"caller": _short(values)}
    if kind == "ip":
        return {kind: _short([re.sub(r"^([\d.]+)/32$|/128$", r"\1", each) for each in values])}
    if kind == "path":
        key = {"is": "exact_path", "prefix": "path_prefix", "glob": "path"}.get(test.form)
        return {key: _short(values)} if key else {"path_regex": _short(regexes)}
    if kind == "url":
        return {"url_regex": _short(regexes)}
    if kind == "query" and (test.form != "any_case" or any("*" in each for each in values)):
        return {"url_regex": _short([f"[?&]{escaped(name)}={confined(e, '&')}" for e in regexes])}
    if kind in ("host", "header", "field"):
        is_plain = not any(re.search(r"\*|^~", each) for each in values)
        if test.form == "prefix" and is_plain and not any(e.startswith(DIGEST) for e in values):
            values = [f"{each}*" for each in values]
        elif test.form != "glob" and not (test.form == "is" and is_plain):
            values = ["*" if each == "." else f"~{each}" for each in regexes]
    return {kind: {name: _short(values)} if name else _short(values)}


def _short(values: list[str]) -> str | list[str]:
    return values if values[1:] else values[0]


class _Dumper(Dumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_dict(self, data: Any) -> yaml.MappingNode:
        """A limit has a key to a line, as have the sections, and a short match has one line."""
        is_short = len(str(data)) < 70 and not {"name", "paths", "format"} & set(data)
        return self.represent_mapping("tag:yaml.org,2002:map", data, is_short)


_Dumper.add_representer(dict, _Dumper.represent_dict)


def section(key: str, content: Raw) -> str:
    """Nothing, if it is empty."""
    text = to_yaml({"name": "", key: content}, _Dumper).partition("\n")[2]
    return text if content else ""


def comment(text: str, indent: str = "") -> str:
    """Text from a config stays in the comment, whatever it holds."""
    words = "".join(each if each.isprintable() else " " for each in text)
    lines = textwrap.wrap(
        words,
        _WIDTH,
        initial_indent=f"{indent}# ",
        subsequent_indent=f"{indent}#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "".join(f"{each}\n" for each in lines)


def notes_of(imported: Imported, place: Callable[[Placed], str] | None = None) -> list[str]:
    """Call this after the limits are written, which may add some."""
    notes = sorted(imported.notes, key=lambda e: (not e.loses_a_limit, e.file, e.line))
    return [
        f"{place(each) if place else f'{each.file}:{each.line}'}: {masked(each.text)}"
        for each in notes
    ]


def limits_text(imported: Imported) -> str:
    """From the list of what is not expressed, to the last limit."""
    folder, limits = imported.files[0].parent, []

    def place(own: Placed) -> str:
        return f"{os.path.relpath(own.file, folder)}:{own.line}"

    for limit in imported.limits:
        origins = list(dict.fromkeys(f"{place(e)}: {masked(what)}" for e, what in limit.origins))
        if more := origins[_MOST_ORIGINS:]:
            origins[_MOST_ORIGINS:] = [f"and {len(more):,} more"]
        dumped = textwrap.indent(to_yaml([settings_of(imported, limit)], _Dumper), "  ")
        limits.append("".join(comment(each, "  ") for each in origins) + dumped)
    notes = [comment(f"- {each}") for each in notes_of(imported, place)]
    heading = comment("Not expressed, or assumed:") if notes else ""
    listed = "limits:\n" + "\n".join(limits) if limits else "limits: []\n"
    return "\n".join(
        filter(None, [section("identity", imported.identity), heading + "".join(notes), listed])
    )


def policy_text(imported: Imported) -> str:
    start = comment(f"Imported from {imported.files[0].name}.")
    start += f"version: 1\ngateway: {imported.gateway}\n"
    return "\n".join(filter(None, [start, section("logs", imported.logs), limits_text(imported)]))
