"""How an nginx config logs."""

import re

from gateaudit.core.nginx_config import COMBINED, LogFormat, NginxConfig, walk
from gateaudit.ingest.capture.masking import SENSITIVE_NAME
from gateaudit.policies.gateways.hiding import masked
from gateaudit.policies.gateways.nginx.variables import VARIABLE
from gateaudit.store.schema import MASK

_LINE = 84
_LABELLED = re.compile(rf"(\b{SENSITIVE_NAME}\"?\s*[=:]\s*\"?)[^\s\"',;&$\]}}]{{4,}}")


def _names_in_use(config: NginxConfig) -> list[str]:
    logs = [
        e.args for e in walk(config.directives) if e.name == "access_log" and e.args[:1] != ("off",)
    ]
    return [each[1] if each[1:] and "=" not in each[1] else "combined" for each in logs]


def logged_variables(config: NginxConfig) -> set[str] | None:
    """None if the config does not show how it logs."""
    templates = {"combined": COMBINED} | {e.name: e.template for e in config.log_formats()}
    is_whole = any(each.name == "http" for each in config.directives)
    names = _names_in_use(config) or ["combined"] * is_whole or list(templates)[1:]
    if not names or not set(names) <= set(templates):
        return None
    return {(a or b).lower() for name in names for a, b in VARIABLE.findall(templates[name])}


def log_format_text(config: NginxConfig) -> str:
    """The directives of the formats that it uses, or else of all."""
    formats, used = config.log_formats(), _names_in_use(config)
    return "".join(map(_directive, [each for each in formats if each.name in used] or formats))


def _directive(log_format: LogFormat) -> str:
    # A format may hold a log service's token. A variable in its place reads any text.
    pieces = re.split(r"(\$\{?\w+\}?)", log_format.template)
    pieces[::2] = [masked(_LABELLED.sub(rf"\1{MASK}", each)) for each in pieces[::2]]
    first, *rest = "".join(pieces).split(MASK)
    template = first + "".join(f"${{withheld_{n}}}{each}" for n, each in enumerate(rest, 1))
    lines = re.findall(rf"(?s).{{1,{_LINE}}}$|.{{1,{_LINE}}}[ ,]|.+?(?:[ ,]|$)", template)
    escapes = {"\\": "\\\\", "'": "\\'", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
    quoted = "".join(f"\n  '{each.translate(str.maketrans(escapes))}'" for each in lines)
    escape = "" if log_format.escape == "default" else f" escape={log_format.escape}"
    name = re.sub(r"\W", "_", masked(log_format.name))
    return f"log_format {name}{escape}{quoted};\n"
