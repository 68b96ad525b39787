"""Apache's `LogFormat` strings, rewritten as templates."""

import re
from dataclasses import dataclass

DIRECTIVE = re.compile(r"%[<>!\d,]*(?:\{([^}]*)\})?[<>]?(\^t[io]|[a-zA-Z%])")
_TIME_PART = r"%\{(?!(?:begin:|end:)?[mu]?sec\})[^}]+\}t"
_TIME_RUN = re.compile(rf"{_TIME_PART}(?:[ .,:T]?{_TIME_PART})*")
_VARIABLES = {
    "a": "remote_addr",
    "h": "remote_addr",
    "u": "remote_user",
    "r": "request",
    "s": "status",
    "b": "body_bytes_sent",
    "B": "body_bytes_sent",
    "O": "bytes_sent",
    "I": "request_length",
    "D": "served_in",
    "T": "duration_s",
    "m": "request_method",
    "U": "uri",
    "q": "is_args_and_args",
    "v": "host",
    "V": "host",
    "L": "request_id",
}
_STRFTIME = {"%T": "%H:%M:%S", "%F": "%Y-%m-%d", "msec_frac": "%g", "usec_frac": "%f"}


@dataclass(frozen=True)
class Translation:
    template: str
    time_format: str | None


def translate(log_format: str) -> Translation:
    log_format = log_format.replace('\\"', '"').replace("\\t", "\t")
    time_format = None
    if run := _TIME_RUN.search(log_format):
        time_format = re.sub(r"%\{(?:begin:|end:)?([^}]+)\}t", r"\1", run.group())
        for apache, strptime in _STRFTIME.items():
            time_format = time_format.replace(apache, strptime)
        variable = "${end_time}" if "{end:" in run.group() else "${start_time}"
        log_format = log_format.replace(run.group(), variable, 1)
    return Translation(DIRECTIVE.sub(_variable, log_format), time_format)


def _variable(directive: re.Match[str]) -> str:
    argument, letter = directive.group(1) or "", directive.group(2)
    header = argument.lower().replace("-", "_")
    if letter == "%":
        return "%"
    if letter == "t" and not argument:
        return "[${start_time_local}]"
    if letter == "t":
        name = "end_time" if argument.startswith("end:") else "start_time"
    elif letter in "io":
        name = f"http_{header}" if letter == "i" else f"sent_http_{header}"
    elif letter == "T" and argument:
        name = f"duration_{argument}"
    elif argument == "UNIQUE_ID":
        name = "request_id"
    else:
        name = _VARIABLES.get(letter, "unused")
    return f"${{{name}}}"
