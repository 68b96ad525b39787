"""The value of `--log-format`: a name, a format string, a directive or a mapping."""

import json
import re
import typing
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateaudit.core.errors import InputError
from gateaudit.core.yaml_document import describe, parse_yaml, read_text, suggest
from gateaudit.ingest.formats import apache
from gateaudit.ingest.formats.definition import Definition, FieldName, built_in, named

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NGINX_DIRECTIVE = re.compile(
    rf"^\s*log_format\s+\S+\s+(?:escape=(\w+)\s+)?((?:{_QUOTED}|#[^\n]*\n|[^;'\"#])+)", re.M
)
_APACHE_DIRECTIVE = re.compile(rf"^\s*LogFormat\s+({_QUOTED})", re.M | re.I)
_FIELDS = typing.get_args(FieldName)
_TIME_FIELDS = ("time", "end_time")


def candidate_formats(*log_formats: str) -> list[Definition]:
    """The formats in a file or a format string, for detection to choose from."""
    log_format = log_formats[-1]
    if _is_file(log_format):
        return _from_text(read_text(Path(log_format), InputError), log_format)
    return _from_text(log_format, "--log-format")


def is_built_in(log_format: str) -> bool:
    """Raises an error for a name that is neither a format's nor a file's."""
    return not (_is_file(log_format) or "$" in log_format or "%" in log_format) and bool(
        named(log_format)
    )


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:
        return False


def _from_text(text: str, name: str) -> list[Definition]:
    if directives := _NGINX_DIRECTIVE.findall(text):
        return [_nginx(_unquoted(body), escape) for escape, body in directives]
    if strings := _APACHE_DIRECTIVE.findall(text):
        return [_apache(each[1:-1]) for each in strings]
    mapping = re.search(r"^\s*[\w\"]+:(\s|$)", text, re.M) and "$" not in text
    if not mapping and "$" in text and not re.search(r"^\w+:\s", text, re.M):
        return [_nginx(text.strip("\r\n"), "")]
    if not mapping and apache.DIRECTIVE.search(text) and "$" not in text:
        return [_apache(text.strip("\r\n"))]
    return _mapping(text, name)


def _unquoted(body: str) -> str:
    pieces = re.findall(rf"{_QUOTED}|#[^\n]*|\S+", body, re.S)
    kept = [each for each in pieces if not each.startswith("#")]
    text = "".join(each[1:-1] if each[0] in "'\"" else each for each in kept)
    return re.sub(r"\\([\"'\\t])", lambda found: found[1].replace("t", "\t"), text)


def _nginx(template: str, escape: str) -> Definition:
    if template.lstrip().startswith("{") and (keys := _json_keys(template)):
        return built_in()["nginx-json"].model_copy(
            update={"recognise": (), "templates": (), "renames": keys}
        )
    definition = Definition(
        name="nginx log_format",
        templates=(template,),
        escape="none" if escape == "none" else "default",
    )
    return definition.over(built_in()["nginx-json"])


def _json_keys(template: str) -> dict[str, str]:
    """For a JSON `log_format`: which variable each key holds, whatever the keys are called."""

    def walk(value: Any, path: str) -> dict[str, str]:
        if isinstance(value, dict):
            found = [walk(child, f"{path}.{key}" if path else key) for key, child in value.items()]
            return {key: variable for each in found for key, variable in each.items()}
        variable = re.fullmatch(r"\$\{?(\w+)\}?", str(value))
        return {path: variable[1]} if variable else {}

    try:
        return walk(json.loads(re.sub(r":\s*(\$\w+)\s*(?=[,}])", r':"\1"', template)), "")
    except ValueError:
        return {}


def _apache(log_format: str) -> Definition:
    translation = apache.translate(log_format)
    definition = Definition(
        name="Apache LogFormat",
        templates=(translation.template,),
        time_format=translation.time_format,
    )
    return definition.over(built_in()["nginx-json"])


def _mapping(text: str, name: str) -> list[Definition]:
    """Fields may stand at the top level. `format` adjusts a built-in format."""
    document = parse_yaml(text, name, InputError)
    if not isinstance(document.data, dict):
        raise document.problem((), "expected a log_format directive or `field: column` pairs")
    settings = dict(document.data)
    bases = named(settings.pop("format", None) or "native")
    fields = settings.pop("fields", None) or {}
    for key in list(settings):
        if key in _FIELDS:
            fields[key] = settings.pop(key)
        elif key not in Definition.model_fields:
            known = [*_FIELDS, *Definition.model_fields]
            raise document.problem((key,), f"unknown key; {suggest(key, known)}")
    try:
        own = Definition.model_validate({"name": name, **settings, "fields": fields})
    except ValidationError as failure:
        raise document.problem(*describe(failure, Definition)) from None
    return [_adjusted(base, own) for base in bases]


def _adjusted(base: Definition, own: Definition) -> Definition:
    # A column that the user has named is never also read for what its name suggests.
    taken = {each.lower() for sources in own.fields.values() for each in sources}
    replaced = [
        family
        for family in (_TIME_FIELDS, [each for each in _FIELDS if each.startswith("duration")])
        if set(family) & set(own.fields)
    ]
    fields = {
        field: tuple(each for each in sources if each.lower() not in taken)
        for field, sources in base.fields.items()
        if not any(field in family for family in replaced)
    }
    changes = {key: getattr(own, key) for key in own.model_fields_set}
    return base.model_copy(update={**changes, "fields": fields | own.fields, "generic": False})
