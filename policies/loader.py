"""Reading a policy: presets, `extends`, and errors that give the file and the line."""

import glob
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateaudit.core.errors import PolicyError
from gateaudit.core.yaml_document import (
    Document,
    KeyPath,
    as_list,
    describe,
    parse_yaml,
    read_text,
    suggest,
    to_yaml,
)
from gateaudit.policies.consistency import mistakes_in
from gateaudit.policies.limits import Algorithms, merge_limit
from gateaudit.policies.match import Match, matches_in
from gateaudit.policies.model import FORMAT_VERSION, Policy
from gateaudit.policies.openapi.operations import Api, api_in_file
from gateaudit.policies.rule_settings import SEVERITIES, RuleSettings

DEFAULT = "default"
MAX_EXTENDS = 16
_PRESETS = Path(__file__).parent / "presets"
_SWITCHES = {"off": False, "false": False, "no": False, "on": True, "true": True, "yes": True}
INTERNAL = tuple(name for name, each in Policy.model_fields.items() if each.exclude)
_POLICY_KEY = re.compile(r"(?m)^(?:limits|rules|extends|callers|logs|identity|waivers|routes) *:")

Raw = dict[str, Any]


def preset_names() -> list[str]:
    return sorted(each.stem for each in _PRESETS.glob("*.yaml"))


@dataclass(frozen=True)
class Vocabulary:
    """The algorithms and the kinds of rule that a policy can name."""

    algorithms: Algorithms
    rule_kinds: Mapping[str, type[RuleSettings]]


def policy_from_file(name: str | Path, vocabulary: Vocabulary, api: Api | None) -> Policy:
    """`api` takes the place of the one that the policy names."""
    return _build(_layers(_document(str(name), Path()), Path(name).parent), vocabulary, api)


def policy_from_preset(name: str, vocabulary: Vocabulary) -> Policy:
    return _build(_layers(_preset_document(name), None), vocabulary, None)


def policy_from_text(text: str, name: str, vocabulary: Vocabulary, api: Api | None) -> Policy:
    layers = _layers(document := parse_yaml(text, name, PolicyError), None)
    if not api and isinstance(document.data.get("openapi"), str):
        raise document.problem(("openapi",), "a policy that is not in a file cannot name one")
    return _build(layers, vocabulary, api)


@cache
def _preset_document(name: str) -> Document:
    return parse_yaml((_PRESETS / f"{name}.yaml").read_text("utf-8"), name, PolicyError)


def _document(name: str, folder: Path) -> Document:
    path = folder / name
    if not path.exists() and not path.suffix:
        raise PolicyError(f"'{name}' is no preset or file; {suggest(name, preset_names())}")
    text = read_text(path, PolicyError)
    if not _POLICY_KEY.search(text) and (imported := _gateways_config(path)):
        return imported
    document = parse_yaml(text, str(path), PolicyError)
    if isinstance(document.data, dict) and isinstance(logs := document.data.get("logs"), dict):
        document.data["logs"] = _seen_from_here(logs, path.parent)
    if isinstance(document.data, dict) and isinstance(api := document.data.get("openapi"), str):
        document.data["openapi"] = api if "://" in api or not api else str(path.parent / api)
    return document


@dataclass
class _Imported(Document):
    facts: dict[str, list[str]] | None = None
    """Values of `INTERNAL` keys."""


def _gateways_config(path: Path) -> Document | None:
    # Few runs need the importers, which take a while to load.
    from gateaudit.policies.gateways.registry import UnknownConfigError, import_config
    from gateaudit.policies.gateways.writing import notes_of, policy_text

    try:
        imported = import_config([path])
    except UnknownConfigError:
        return None
    data = parse_yaml(policy_text(imported), str(path), PolicyError).data
    facts = {
        "files": list(map(str, imported.files)),
        "notes": notes_of(imported),
        "left_out": [f"{each.file}:{each.line}" for each in imported.notes if each.loses_a_limit],
    }
    return _Imported(str(path), PolicyError, data, facts=facts)


def _seen_from_here(logs: Raw, folder: Path) -> Raw:
    """A policy names files relative to itself."""

    def path(name: str) -> str:
        is_glob = glob.has_magic(name) and not (folder / name).exists()
        return str(Path(glob.escape(str(folder)) if is_glob else folder) / name)

    return logs if folder == Path() else _with_files(logs, path, folder)


def _with_files(logs: Raw, changed: Callable[[str], str], folder: Path) -> Raw:
    def is_file(key: str, value: Any) -> bool:
        if not isinstance(value, str) or "://" in value or value in ("", "-"):
            return False
        return key == "paths" or os.path.isfile(folder / value)  # noqa: PTH113  It may be long.

    return logs | {
        key: [changed(each) if is_file(key, each) else each for each in as_list(logs[key])]
        for key in ("paths", "format")
        if key in logs
    }


def logs_seen_from(folder: Path, logs: Raw) -> Raw:
    """For a policy that is to be written there."""
    return _with_files(logs, lambda name: _seen_from(folder, name), Path())


def _seen_from(folder: Path, name: str) -> str:
    return name if Path(name).is_absolute() else os.path.relpath(name, folder)


def _layers(document: Document, folder: Path | None) -> list[Document]:
    """From `default` up to this document."""
    layers = [document]
    while document is not _preset_document(DEFAULT):
        if not isinstance(document.data, dict):
            raise document.problem((), "expected keys such as `version: 1` and `limits:`")
        base = document.data.get("extends") or DEFAULT
        if not isinstance(base, str):
            raise document.problem(("extends",), "give one preset or file")
        if base in preset_names():
            parent = _preset_document(base)
        elif folder is None or not (folder / base).is_file():
            place = "no preset" if folder is None else "no preset or file"
            raise document.problem(
                ("extends",), f"{place} '{base}'; {suggest(base, preset_names())}"
            )
        elif len(layers) >= MAX_EXTENDS or any(_same_file(folder / base, each) for each in layers):
            message = f"the policies extend each other in a circle, or more than {MAX_EXTENDS} deep"
            raise document.problem(("extends",), message)
        else:
            parent, folder = _document(base, folder), (folder / base).parent
        layers.append(document := parent)
    return layers[::-1]


def _same_file(path: Path, document: Document) -> bool:
    return path.resolve() == Path(document.name).resolve()


def _build(layers: list[Document], vocabulary: Vocabulary, api: Api | None) -> Policy:
    """Each layer is checked on top of those below it, so a mistake is reported where it is."""
    merged: Raw = {}
    rules: dict[str, RuleSettings] = {}
    lines: dict[str, int] = {}
    files = [each.name for each in layers if not _is_preset(each)]
    named_in: dict[str, Document] = {}
    preset_matches: tuple[Match, ...] = ()
    for document in layers:
        own = _normalised(document)
        merged = _merge(merged, own, vocabulary.algorithms)
        rules |= {
            name: _rule(name, merged["rules"][name], document, vocabulary) for name in own["rules"]
        }
        if document is not layers[0]:
            lines = dict.fromkeys(lines, document.line_of(("extends",)))
            lines |= {name: document.line_of(("rules", name)) for name in own["rules"]}
        try:
            policy = Policy.model_validate(
                merged
                | {"rules": rules, "name": document.name, "rule_lines": lines, "files": files},
                context=vocabulary.algorithms,
            )
        except ValidationError as failure:
            path, message = describe(failure, Policy)
            raise document.problem(_as_written(path, merged, own), message) from None
        for path, message in mistakes_in(policy):
            raise document.problem(_as_written(path, merged, own), message)
        if _is_preset(document):
            found = matches_in((policy.limits, policy.audit, *policy.rules.values()))
            preset_matches = tuple(match for _, match in found)
        else:
            named_in |= dict.fromkeys(own["rules"], document)
    if api := api or _stated_api(policy, layers):
        policy = policy.with_api(api)
    _refuse_idle_settings(policy, named_in, layers[-1])
    formats = filter(os.path.isfile, policy.logs.format)
    known: Raw = {"preset_matches": preset_matches, "files": (*policy.files, *formats)}
    for facts in (each.facts for each in layers if isinstance(each, _Imported)):
        known |= {key: (*getattr(policy, key), *each) for key, each in (facts or {}).items()}
    return policy.model_copy(update=known)


def _stated_api(policy: Policy, layers: list[Document]) -> Api | None:
    if not policy.openapi:
        return None
    document = [each for each in layers if each.data.get("openapi")][-1]
    try:
        if isinstance(policy.openapi, str):
            return api_in_file(policy.openapi)
        return Api("its content", json.dumps(policy.openapi).encode())
    except PolicyError as reason:
        raise document.problem(("openapi",), str(reason)) from None


def _refuse_idle_settings(policy: Policy, named_in: dict[str, Document], last: Document) -> None:
    """Only the whole policy is judged: one file may name a rule, and another fill it in."""
    for name, document in named_in.items():
        rule = policy.rules[name]
        if rule.enabled and (lacking := rule.lacks(policy.has_quotas, policy.api)):
            message = f"this rule checks nothing without {lacking}; add that, or turn it `off`"
            raise document.problem(("rules", name), message)
    if not any(each.is_by_caller and each.rate for each in policy.limits):
        for key in (key for key, caller in policy.callers.items() if caller.rate):
            message = "no limit with a rate is keyed by caller, so this would override nothing"
            raise last.problem(("callers", key, "rate"), message)


def _is_preset(document: Document) -> bool:
    return document.name in preset_names() and document is _preset_document(document.name)


def _normalised(document: Document) -> Raw:
    own = {key: value for key, value in document.data.items() if value is not None}
    own.pop("extends", None)
    version = str(own.get("version", FORMAT_VERSION))
    if version.isdecimal() and len(version) < 9 and int(version) > FORMAT_VERSION:
        message = f"this gateaudit reads version {FORMAT_VERSION}; upgrade it, or correct this"
        raise document.problem(("version",), message)
    for key in set(own) & set(INTERNAL):
        raise document.problem((key,), "unknown key; did you mean 'description'?")
    limits, rules = own.setdefault("limits", []), own.setdefault("rules", {})
    if not isinstance(limits, list):
        raise document.problem(("limits",), "expected a list: start each limit with `- name:`")
    names = set()
    for position, limit in enumerate(limits):
        name = limit.get("name") if isinstance(limit, dict) else None
        if not isinstance(name, str) or name in names:
            problem = "another limit has this name" if isinstance(name, str) else "it needs a name"
            raise document.problem(("limits", position, "name"), f"{problem}; give it its own")
        names.add(name)
    if not isinstance(rules, dict):
        raise document.problem(("rules",), "expected `rule.id: settings` pairs")
    own["rules"] = {name: _rule_settings(name, value, document) for name, value in rules.items()}
    return own


def _rule_settings(name: str, value: Any, document: Document) -> Raw:
    if value is None or isinstance(value, dict):
        return {"enabled": True, **(value or {})}
    word = str(value).lower()
    if word in _SWITCHES:
        return {"enabled": _SWITCHES[word]}
    if word in SEVERITIES:
        return {"enabled": True, "severity": word}
    raise document.problem(("rules", name), "expected settings, a severity, or `off`")


def _merge(base: Raw, own: Raw, algorithms: Algorithms) -> Raw:
    merged = {**base, **{key: _combined(key, base.get(key), value) for key, value in own.items()}}
    merged["limits"] = _merge_limits(base.get("limits", []), own["limits"], algorithms)
    for name, settings in own["rules"].items():
        if str(settings.get("inherit")).lower() == "false":
            merged["rules"][name] = settings
    return merged


def _combined(key: str, inherited: Any, own: Any) -> Any:
    """Lists add up, so that forbidding one more field cannot drop ten. The own items come first."""
    if inherited is None or key in ("match", "paths", "format", "openapi"):
        return own
    if isinstance(inherited, list) or key == "exclude":
        items = list(as_list(own))
        return items + [each for each in as_list(inherited) if each not in items]
    if isinstance(inherited, dict) and isinstance(own, dict):
        return inherited | {k: _combined(k, inherited.get(k), value) for k, value in own.items()}
    return own


def _merge_limits(inherited: list[Raw], own: list[Raw], algorithms: Algorithms) -> list[Raw]:
    by_name = {each["name"]: each for each in own}
    merged = [merge_limit(each, by_name.pop(each["name"], {}), algorithms) for each in inherited]
    for limit in by_name.values():
        # Behind the group's inherited catch-all, a new limit would never match.
        first = (
            e["name"] for e in inherited if "group" in limit and e.get("group") == limit["group"]
        )
        names = [each["name"] for each in merged]
        merged.insert(next(map(names.index, first), len(merged)), limit)
    return merged


def _as_written(path: KeyPath, merged: Raw, own: Raw) -> KeyPath:
    if len(path) > 1 and path[0] == "limits":
        names = [each["name"] for each in own["limits"]]
        name = merged["limits"][path[1]]["name"]
        return ("limits", names.index(name), *path[2:]) if name in names else path
    return path


def _rule(name: str, settings: Raw, document: Document, vocabulary: Vocabulary) -> RuleSettings:
    """A policy can use any kind of rule again under an id of its own."""
    kinds = vocabulary.rule_kinds
    kind = kinds.get(str(settings.get("kind") or ("sql" if "sql" in settings else name)))
    if kind is None:
        hint = suggest(str(settings.get("kind", name)), kinds)
        raise document.problem(
            ("rules", name), f"unknown rule; {hint} Your own needs `sql` or `kind`"
        )
    try:
        return kind.model_validate(settings)
    except ValidationError as failure:
        path, message = describe(failure, kind)
        raise document.problem(("rules", name, *path), message) from None


def policy_yaml(policy: Policy, *, all_rules: bool = False, folder: Path = Path()) -> str:
    """Text that loads as this policy in `folder`. Rules only from `default` are implied."""
    content = policy.model_dump(mode="json", exclude_defaults=True, exclude={"rules"})
    if "logs" in content:
        content["logs"] = logs_seen_from(folder, content["logs"])
    if isinstance(policy.openapi, str):
        content["openapi"] = _seen_from(folder, policy.openapi)
    rules = {
        name: rule.model_dump(mode="json", exclude_defaults=True, exclude={"inherit"})
        | {"severity": rule.severity}
        | ({} if all_rules else {"inherit": False})
        for name, rule in policy.rules.items()
        if (all_rules or name in policy.rule_lines)
        and not (rule.enabled and rule.lacks(policy.has_quotas, policy.api))
    }
    content = {"version": FORMAT_VERSION, **content, **({"rules": rules} if rules else {})}
    return to_yaml(content)
