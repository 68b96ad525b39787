"""The value of `--log-format`: a name, a format string, a directive or a mapping."""

import json
import re
import typing
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateaudit.core.errors import InputError
from gateaudit.core.nginx_config import parse_nginx, read_nginx
from gateaudit.core.yaml_document import describe, parse_yaml, read_text, suggest
from gateaudit.ingest.formats import apache
from gateaudit.ingest.formats.definition import TIME_FIELDS, Definition, FieldName, built_in, named
from gateaudit.store.plan import DETECT

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NGINX_CONFIG = re.compile(r"(?:^|[{;])\s*(?:(?:log_format|access_log|include)\s|http\s*\{)", re.M)
_APACHE_DIRECTIVE = re.compile(rf"^\s*LogFormat\s+({_QUOTED})", re.M | re.I)
_FIELDS = typing.get_args(FieldName)


def candidate_formats(*log_formats: str, folder: Path = Path()) -> list[Definition]:
    """The formats for detection to choose from. A mapping adjusts those before it."""
    found = list(built_in().values())
    for each in log_formats:
        if _is_file(folder / each):
            found = _from_text(read_text(folder / each, InputError), folder / each, found)
        elif each == DETECT:
            found = list(built_in().values())
        else:
            found = named(each) if is_built_in(each) else _from_text(each, None, found)
    return found


def is_built_in(log_format: str) -> bool:
    """Raises an error for a name that is neither a format's nor a file's."""
    is_name = not _is_file(log_format) and not re.search(r"[$%;]|:\s", log_format)
    return is_name and bool(named(log_format))


def _is_file(text: str | Path) -> bool:
    try:
        return Path(text).is_file()
    except OSError:
        return False


def _from_text(text: str, file: Path | None, before: list[Definition]) -> list[Definition]:
    if _NGINX_CONFIG.search(text):
        # A directive that is typed or copied alone often lacks its semicolon.
        if file and ";" in text:
            config = read_nginx([file], InputError)
        else:
            config = parse_nginx(text if ";" in text else f"{text}\n;", "--log-format", InputError)
        own = [_nginx(each.template, each.escape) for each in config.log_formats()]
        # nginx defines `combined` itself, and a folder may hold other programs' logs too.
        return own + [e.model_copy(update={"is_fallback": bool(own)}) for e in built_in().values()]
    if strings := _APACHE_DIRECTIVE.findall(text):
        return [_apache(each[1:-1]) for each in strings]
    mapping = re.search(r"^\s*[\w\"]+:(\s|$)", text, re.M) and "$" not in text
    if not mapping and "$" in text and not re.search(r"^\w+:\s", text, re.M):
        return [_nginx(text.strip("\r\n"), "")]
    if not mapping and apache.DIRECTIVE.search(text) and "$" not in text:
        return [_apache(text.strip("\r\n"))]
    return _mapping(text, file, before)


def _nginx(template: str, escape: str) -> Definition:
    if template.lstrip().startswith("{") and (keys := _json_keys(template)):
        return built_in()["nginx-json"].model_copy(
            update={"recognise": (tuple(keys)[:3],), "templates": (), "renames": keys}
        )
    definition = Definition(
        name="nginx log_format",
        family="clf",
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
        fields={"request_wire_bytes": ("request_length",)},
    )
    return definition.over(built_in()["combined"])


def _mapping(text: str, file: Path | None, bases: list[Definition]) -> list[Definition]:
    """Fields may stand at the top level. `format` names what to adjust in place of `bases`."""
    name = str(file or "--log-format")
    document = parse_yaml(text, name, InputError)
    if not isinstance(document.data, dict):
        raise document.problem((), "expected a log_format directive or `field: column` pairs")
    settings = dict(document.data)
    if stated := settings.pop("format", None):
        folder = file.parent if file else Path()
        if not isinstance(stated, str) or _is_mapping(folder / stated):
            raise document.problem(("format",), "expected a format's name, string or config file")
        bases = candidate_formats(stated, folder=folder)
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
    if bases == list(built_in().values()) and not own.fields.keys().isdisjoint(TIME_FIELDS):
        # Whoever has to name the time has a layout of their own.
        bases = [each.model_copy(update={"name": name}) for each in bases if each.name == "native"]
    elif len(bases) == 1:
        bases = [bases[0].model_copy(update={"generic": False})]
    return [_adjusted(base, own) for base in bases]


def _is_mapping(path: Path) -> bool:
    return path.suffix in (".yaml", ".yml")


def _adjusted(base: Definition, own: Definition) -> Definition:
    # In an nginx JSON format, a field may be named by its key or by its variable.
    stated = {
        field: tuple(base.renames.get(each, each.removeprefix("$")) for each in sources)
        for field, sources in own.fields.items()
    }
    # A column that the user has named is never also read for what its name suggests.
    taken = {each.lower() for sources in stated.values() for each in sources}
    replaced = [
        family
        for family in (TIME_FIELDS, [each for each in _FIELDS if each.startswith("duration")])
        if set(family) & set(own.fields)
    ]
    fields = {
        field: tuple(each for each in sources if each.lower() not in taken)
        for field, sources in base.fields.items()
        if not any(field in family for family in replaced)
    }
    changes = {key: getattr(own, key) for key in own.model_fields_set - {"name"}}
    mapped = (*base.mapped, *(field for field in stated if stated[field]))
    assumes = {name: note for name, note in base.assumes.items() if name.lower() not in taken}
    own_parts = {"fields": fields | stated, "mapped": mapped, "assumes": assumes}
    return base.model_copy(update=changes | own_parts)
