"""The forms of Traefik's config, each as the tree of its YAML file: TOML, labels and Kubernetes."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gateaudit.core.errors import PolicyError
from gateaudit.policies.gateways.tree import Node, Pair

_KEY = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
_DOTTED = rf"{_KEY}(?:[ \t]*\.[ \t]*{_KEY})*"
_TOML = re.compile(
    rf"(?m)^[ \t]*\[+[ \t]*(?P<table>{_DOTTED})[ \t]*\]|#.*|(?P<close>\}})"
    rf"""|(?P<key>{_DOTTED})[ \t]*=[ \t]*(?:(?P<open>\{{)|"""
    r"""(?P<value>"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[\w.+-]*))"""
)


def is_toml(text: str) -> bool:
    return bool(re.search(r"(?mi)^[ \t]*\[(?:http|entryPoints)[.\]]", text))


def toml_document(path: Path, text: str) -> Node:
    try:
        root = _node(tomllib.loads(text), path)
    except (tomllib.TOMLDecodeError, RecursionError) as failure:
        raise PolicyError(f"{path}: not valid TOML: {failure}") from None
    # The parser does not say where anything is.
    tables = [root]
    for found in _TOML.finditer(text):
        line, name = text.count("\n", 0, found.start()) + 1, found["table"] or found["key"] or ""
        node = parent = root if found["table"] else tables[-1]
        for key in re.findall(_KEY, name):
            node, parent = node[key.strip("\"'")], node
            node.line = node.line or line
        if found["key"] and parent is tables[-1] and not parent.pair:
            indent = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
            parent.span = (found.start(),) * 2
            parent.pair = _toml_pair(", " if indent.strip() else f"\n{indent}")
        if found["value"]:
            quote = found["value"][0] in "\"'"
            node.span = found.start("value") + quote, found.end("value") - quote
            node.is_bare = not quote
        tables = [node] if found["table"] else [*tables, node] if found["open"] else tables
        tables = tables[:-1] if found["close"] and tables[1:] else tables
    return root


def _toml_pair(end: str) -> Pair:
    return lambda key, value: f"{key} = {value if value.isdecimal() else repr(value)}{end}"


def _node(value: Any, path: Path) -> Node:
    if isinstance(value, dict):
        return Node(path, 0, pairs={key: _node(each, path) for key, each in value.items()})
    if isinstance(value, list):
        return Node(path, 0, items=[_node(each, path) for each in value])
    return Node(path, 0, str(value))


def from_labels(compose: Node, text: str) -> Node:
    """Docker's labels, and the options of Traefik's own command."""
    root = Node(compose.file, compose.line)
    for service in compose["services"].pairs.values():
        holders = (service["labels"], service["deploy"]["labels"], service["command"])
        for label, start, value in (each for holder in holders for each in _labels(holder)):
            if not re.match(r"(?i)traefik\.http\.|--entrypoints\.", label):
                continue
            *keys, last = label.removeprefix("--").removeprefix("traefik.").split(".")
            node = root
            for key in keys:
                node = (
                    node[key]
                    if key in node
                    else node.pairs.setdefault(key, Node(value.file, value.line))
                )
            node.pairs.setdefault(last, value)
            if start is not None and value.span and not node.pair:
                _learn_to_add(
                    node, text, start, len(label) - len(last), (start + len(label), *value.span)
                )
    return root


def _labels(holder: Node) -> Iterator[tuple[str, int | None, Node]]:
    """Each one's name, where that starts, and its value."""
    for label, value in holder.pairs.items():
        yield label, value.key_span and value.key_span[0], value
    for item in holder.items:
        label, _, text = item.text.partition("=")
        span = item.span and (item.span[1] - len(text), item.span[1])
        yield label, item.span and item.span[0], Node(item.file, item.line, text, span)


def _learn_to_add(
    node: Node, text: str, start: int, stem: int, places: tuple[int, int, int]
) -> None:
    """A new label copies the line of its neighbour."""
    name_end, value_start, value_end = places
    line = text.rfind("\n", 0, start) + 1
    if re.fullmatch(r"""[ \t]*(?:- +)?["']?""", text[line:start]):
        before, between = text[line : start + stem], text[name_end:value_start]
        after = text[value_end : value_end + 1].strip().strip("#")
        node.span = line, line
        node.pair = lambda key, value: f"{before}{key}{between}{value}{after}\n"


def from_kubernetes(documents: Sequence[Node]) -> Node:
    middlewares, routers = {}, {}
    for each in (e for e in documents if "traefik" in e["apiVersion"].text):
        name, spec = each["metadata"]["name"].text, each["spec"]
        if each["kind"].text == "Middleware":
            middlewares[name] = spec
        for number, route in enumerate(
            spec["routes"].items if each["kind"].text == "IngressRoute" else ()
        ):
            shared = {key: spec[key] for key in ("entryPoints", "tls") if key in spec}
            own = route.pairs | shared | {"rule": route["match"]}
            routers[f"{name}-{number + 1}" if number else name] = Node(
                route.file, route.line, pairs=own
            )
    file = documents[0].file
    sections = {
        "middlewares": Node(file, 1, pairs=middlewares),
        "routers": Node(file, 1, pairs=routers),
    }
    return Node(file, 1, pairs={"http": Node(file, 1, pairs=sections)})
