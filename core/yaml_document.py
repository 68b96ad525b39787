"""YAML that people write, read with bounded effort, and errors that point at the line."""

import difflib
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import webencodings
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, ValidationError

from gateaudit.core.errors import GateauditError

MAX_BYTES = 4 << 20
MAX_DEPTH = 40
MAX_VALUES = 200_000

KeyPath = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
NULLS = ("", "~", "null", "Null", "NULL")


AnyCase = BeforeValidator(lambda each: each.strip().lower() if isinstance(each, str) else each)
"""For a choice among fixed words."""


class Section(BaseModel):
    """A section of such a file. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )


@dataclass
class Document:
    """Scalars stay text, for the model to convert: YAML's own guesses turn `no` into false."""

    name: str
    error: type[GateauditError]
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def line_of(self, path: Sequence[str | int]) -> int:
        found: KeyPath = ()
        for key in path:
            if (*found, key) in self.lines:
                found = (*found, key)
        return self.lines.get(found, 1)

    def problem(self, path: Sequence[str | int], message: str) -> GateauditError:
        key = "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in path)
        parts = [f"{self.name}:{self.line_of(path)}", key.removeprefix("."), message]
        return self.error(": ".join(filter(None, parts)))


def read_text(path: Path, error: type[GateauditError]) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as failure:
        raise error(f"cannot read {path}: {failure.strerror}") from None
    if len(content) > MAX_BYTES:
        raise error(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return str(webencodings.decode(content, "utf-8")[0])


def parse_yaml(text: str, name: str, error: type[GateauditError]) -> Document:
    document = Document(name, error)
    roots = composed(text, name, error)
    if roots[1:]:
        raise error(f"{name}:{roots[1].start_mark.line + 1}: a second YAML document starts here")
    if roots:
        document.data = _plain(roots[0], (), document, iter(range(MAX_VALUES)))
    return document


def composed(text: str, name: str, error: type[GateauditError]) -> list[yaml.Node]:
    """The root of each document in the text, with its aliases not yet expanded."""
    document = Document(name, error)
    try:
        _refuse_deep_nesting(text, document)
        return list(yaml.compose_all(text, Loader=_LOADER))
    except yaml.MarkedYAMLError as failure:
        line = failure.problem_mark.line + 1 if failure.problem_mark else 1
        if "nesting depth" in str(failure.problem):
            raise document.problem((), _TOO_DEEP) from None
        tabs = "; indent with spaces, not tabs" if "\t" in text else ""
        raise error(f"{name}:{line}: not valid YAML: {failure.problem}{tabs}") from None
    except yaml.YAMLError:
        raise error(f"{name}: not a YAML text file") from None


def _refuse_deep_nesting(text: str, document: Document) -> None:
    depth = 0
    for event in yaml.parse(text, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise document.problem((), _TOO_DEEP)


def _plain(node: yaml.Node, path: KeyPath, document: Document, budget: Iterator[int]) -> Any:
    if next(budget, None) is None or len(path) > MAX_DEPTH:
        raise document.problem(
            (), f"expands past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels"
        )
    document.lines.setdefault(path, node.start_mark.line + 1)
    if isinstance(node, yaml.ScalarNode):
        return None if not node.style and node.value in NULLS else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*path, i), document, budget) for i, item in enumerate(node.value)]
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise document.problem(path, "a key must be plain text")
        document.lines[(*path, key.value)] = key.start_mark.line + 1
        if key.value in own:
            raise document.problem((*path, key.value), "this key appears twice; remove one")
        content = _plain(value, (*path, key.value), document, budget)
        if key.value == "<<" and isinstance(content, dict):
            merged |= content
        else:
            own[key.value] = content
    return merged | own


class Dumper(yaml.SafeDumper):
    """Writes a text of several lines as those lines."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        has_lines = any(isinstance(each, str) and "\n" in each for each in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, False if has_lines else None)


Dumper.add_representer(str, Dumper.represent_str)
Dumper.add_representer(list, Dumper.represent_list)


def to_yaml(content: Any, dumper: type[Dumper] = Dumper) -> str:
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 100}
    return str(yaml.dump(content, Dumper=dumper, default_flow_style=None, **options))


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a sentence about an unknown word."""
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, 1)
    return f"did you mean '{close[0]}'?" if close else f"use one of: {', '.join(choices)}"


def describe(failure: ValidationError, model: type[BaseModel]) -> tuple[KeyPath, str]:
    """Where the first mistake is and how to fix it. A misspelt key explains a missing one."""
    mistake = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path, kind = mistake["loc"], mistake["type"]
    if kind == "extra_forbidden":
        return path, f"unknown key; {suggest(str(path[-1]), _keys_at(model, path[:-1]))}"
    if kind == "missing":
        return path, "this key is required"
    if kind == "literal_error":
        choices = [each.strip("' ") for each in _expected(mistake["ctx"]["expected"])]
        return path, f"unknown value; {suggest(str(mistake['input']), choices)}"
    if kind in ("model_type", "dict_type"):
        return path, "expected `key: value` pairs"
    if kind in ("tuple_type", "list_type"):
        return path, "expected a list: start each item with `- `"
    return path, mistake["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _expected(text: str) -> list[str]:
    return text.replace(" or ", ", ").split(", ")


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    for key in path:
        if key in model.model_fields:
            model = next(_models_in(model.model_fields[str(key)].annotation), model)
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def as_list(value: Any) -> Any:
    """Lets one value stand where a list is expected."""
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


Item = TypeVar("Item")


class _OneOrMore:
    """Tells editors what `as_list` accepts."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        several = handler(schema)
        return {"anyOf": [several, several["items"], {"type": "null"}]}


Many = Annotated[tuple[Item, ...], BeforeValidator(as_list), _OneOrMore]
"""A list, for which a single value may also be written."""
