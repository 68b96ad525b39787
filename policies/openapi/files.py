"""Reading an OpenAPI file and the local files that it refers to. Nothing is fetched."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

import webencodings
import yaml

from gateaudit.core.errors import PolicyError

MAX_BYTES = 32 << 20
"""Of all the files together."""
MAX_DEPTH = 200
TARGET = "$target"
"""Beside each `$ref` that responses depend on, this key is given what it refers to."""

Node = dict[str, Any]

# Under these keys any name may stand, `example` and `$ref` included.
_NAMES = ("properties", "patternProperties", "dependentSchemas", "responses", "headers", "content")
# What these hold is data, or describes requests.
_UNREAD = (
    *("example", "examples", "default", "enum", "const", "links", "callbacks"),
    *("parameters", "requestBody", "$defs", "definitions", TARGET),
)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Scalars stay text: YAML's own guesses turn a field named `on` into true."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}


class Files:
    def __init__(self, name: str, content: bytes | None = None) -> None:
        """With `content`, which may come from anyone, no file is read."""
        self.name, self._is_alone, self._bytes = name, content is not None, 0
        self.paths: list[str] = []
        self.contents: list[bytes] = []
        self._documents: dict[str, Any] = {}
        self._uri = Path(name).absolute().as_uri()
        if content is not None:
            self._documents[self._uri] = self._parsed(content, name)
        self.root = self._document(self._uri)

    def _document(self, uri: str) -> Any:
        if uri not in self._documents:
            if self._is_alone:
                raise PolicyError("an uploaded file cannot refer to others: bundle them into one")
            if urlsplit(uri)[:2] != ("file", ""):
                raise PolicyError("nothing is fetched from the network: refer to a local copy")
            path = self.name if uri == self._uri else url2pathname(urlsplit(uri).path)
            try:
                with Path(path).open("rb") as file:
                    self._documents[uri] = self._parsed(file.read(MAX_BYTES + 1), path)
            except OSError as failure:
                raise PolicyError(f"cannot read {path}: {failure.strerror}") from None
            self.paths.append(path)
        return self._documents[uri]

    def _parsed(self, content: bytes, name: str) -> Any:
        self._bytes += len(content)
        if self._bytes > MAX_BYTES:
            raise PolicyError(
                f"{name} is past the limit of {MAX_BYTES >> 20} MiB for an OpenAPI file"
            )
        self.contents.append(content)
        text = str(webencodings.decode(content, "utf-8")[0])
        try:
            if text.lstrip().startswith(("{", "/")) and not name.endswith((".yaml", ".yml")):
                return json.loads(text, strict=False)
            _refuse_deep_nesting(text)
            return yaml.load(text, _Loader)
        except json.JSONDecodeError as failure:
            raise PolicyError(f"{name}:{failure.lineno}: not valid JSON: {failure.msg}") from None
        except yaml.MarkedYAMLError as failure:
            line = failure.problem_mark.line + 1 if failure.problem_mark else 1
            raise PolicyError(f"{name}:{line}: not valid YAML: {failure.problem}") from None
        except (yaml.YAMLError, ValueError):
            raise PolicyError(f"{name} is neither JSON nor YAML text") from None
        except RecursionError:
            raise PolicyError(f"{name} is nested past the limit of {MAX_DEPTH} levels") from None

    def link(self, *starts: Any) -> None:
        """Follows every reference below these parts of the root, so that a broken one shows now."""
        pending, seen = [(each, self._uri, False) for each in starts], set()
        targets: dict[tuple[str, str], tuple[Any, str]] = {}

        def target(uri: str, reference: str) -> Any:
            if (uri, reference) not in targets:
                targets[uri, reference] = found = self._resolved(uri, reference)
                pending.append((*found, False))
            return targets[uri, reference][0]

        while pending:
            node, uri, are_names = pending.pop()
            if not isinstance(node, dict | list) or id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, list):
                pending += [(each, uri, False) for each in node]
                continue
            for key, value in node.items():
                if are_names or not (key in _UNREAD or _is_extension(key)):
                    pending.append((value, uri, not are_names and key in _NAMES))
            if isinstance(node.get("$ref"), str):
                node[TARGET] = target(uri, node["$ref"])

    def _resolved(self, uri: str, reference: str) -> tuple[Any, str]:
        """What it refers to, and in which file."""
        from referencing import Registry, Resource
        from referencing.exceptions import Unresolvable

        file = urldefrag(urljoin(uri, reference)).url
        # A URL may hold a token in its query or before its host.
        shown = reference if urlsplit(file)[:2] == ("file", "") else urlsplit(file).hostname
        try:
            registry = Registry[Any]().with_resource(file, Resource.opaque(self._document(file)))
            return registry.resolver(file).lookup(
                f"#{urldefrag(reference).fragment}"
            ).contents, file
        except PolicyError as error:
            raise PolicyError(f"{self.name}: $ref {shown}: {error}") from None
        except (Unresolvable, ValueError, TypeError):
            raise PolicyError(f"{self.name}: $ref {shown}: there is no such part") from None


def _is_extension(key: object) -> bool:
    return str(key).startswith("x-") and not str(key).endswith("any-method")


def _refuse_deep_nesting(text: str) -> None:
    """The YAML library recurses in C, and would crash."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise RecursionError


def followed(node: Any) -> Node:
    """What a part refers to, if it is a reference. Anything but an object is empty."""
    for _ in range(MAX_DEPTH):
        if not isinstance(node, dict) or TARGET not in node:
            break
        node = node[TARGET]
    return node if isinstance(node, dict) else {}


def is_true(value: Any) -> bool:
    return str(value).lower() == "true" if isinstance(value, bool | str) else False


def is_false(value: Any) -> bool:
    return str(value).lower() == "false" if isinstance(value, bool | str) else False


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
