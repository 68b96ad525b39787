"""How a value is written, in tables and on tiles alike. A column's name tells its kind."""

from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import Any

from gateaudit.core.sql import Row
from gateaudit.dashboard import address, words
from gateaudit.dashboard.parts.blocks import badge
from gateaudit.dashboard.parts.markup import Content, Html, tag
from gateaudit.reports.document import Percent, cell
from gateaudit.reports.wording import lapse, size

NOTHING = "–"
_PLACE = 28
_CODE = ("route", "operation", "field", "header", "request_id", "correlation_id", "evidence")
_ALARMING = {"refused": "refused", "errors": "error", "delayed": "delayed", "lines": "warning"}
_BADGES: dict[str, dict[Any, tuple[str, str]]] = {
    "severity": {name: (name, each) for name, each in words.SEVERITIES.items()},
    "verdict": {
        "waited": ("pass", "Waited"),
        "nearly waited": ("info", "Under a second early"),
        "too early": ("error", "Too early"),
        "no retry seen": ("not_checked", "No retry seen"),
        "unknown": ("not_checked", "Unknown"),
    },
    "coverage": {
        "answered": ("pass", "Exercised"),
        "failed": ("warning", "Never succeeded"),
        "unused": ("not_checked", "Never called"),
    },
    "declared": {True: ("plain", "Yes"), False: ("warning", "Not in the file")},
    "complete": {True: ("plain", "Whole"), False: ("not_checked", "Partial")},
}


def clock(time: datetime, zone: tzinfo) -> str:
    return f"{time.astimezone(zone):%b %d, %H:%M:%S}"


def milliseconds(value: float | None) -> str:
    return NOTHING if value is None else lapse(value / 1000)


def meter(share: float) -> Html:
    """Of a limit's use."""
    bar = tag("span.track", tag("span", style=f"width: {min(share, 1):.1%}"))
    return tag(f"span.meter.{'refused' if share > 1 else 'requests'}", bar, str(Percent(share)))


def _trend(row: Row) -> Html:
    top = max([*row["trend"], 1])
    bars = (tag("i", style=f"height: {max(e / top, 0.08 * bool(e)):.0%}") for e in row["trend"])
    return tag("span.trend", bars)


def _status(row: Row) -> Content:
    if (status := row["status"]) is None:
        return NOTHING
    if row.get("refused") is True:
        return badge("refused", f"{status} refused")
    return badge("error" if status >= 500 else "warning" if status >= 400 else "plain", str(status))


def _repeated(row: Row) -> Content:
    if (repeated := row["repeated"]) is None:
        return badge("not_checked", "Not checked")
    text = ("Yes" if repeated else "No") if isinstance(repeated, bool) else cell(repeated)
    return badge("error" if repeated else "plain", text)


def _peak(row: Row) -> Content:
    unit = " a minute" if row["quota"] is None else f" of {row['quota']:,}"
    return tag("span.whole", cell(row["peak"]), tag("span.soft", unit))


def _place(row: Row) -> Content:
    """A long path is whole under the pointer, and in an export."""
    place = f"{row['file']}:{row['line']}"
    return tag("code", place if len(place) <= _PLACE else f"…{place[1 - _PLACE :]}", title=place)


COMPOSED: dict[str, Callable[[Row], Content]] = {
    "trend": _trend,
    "status": _status,
    "repeated": _repeated,
    "peak": _peak,
    "path": lambda row: tag("code", " ".join(filter(None, (row["method"], row["path"])))),
    "line": _place,
}
LINKS: dict[str, Callable[[Row], str | None]] = {
    "caller": lambda row: address.link("callers", caller=row["caller"]),
    "route": lambda row: address.link("routes", route=row["route"]),
    "time": lambda row: address.link("requests", request=row["reference"]),
}


def written(name: str, row: Row, zone: tzinfo) -> Content:
    value = row[name]
    if name in COMPOSED:
        return COMPOSED[name](row)
    if value is None or value == "":
        return NOTHING
    if isinstance(value, Html):
        return value
    if name in _BADGES:
        return badge(*_BADGES[name][value])
    if isinstance(value, datetime):
        return tag("span.whole", clock(value, zone))
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, str):
        return tag("code", value) if name in _CODE else value
    return _number(name, value)


def _number(name: str, value: float) -> Content:
    if name in ("peak_share", "used_share"):
        return meter(value)
    if name.endswith("_share"):
        return str(Percent(value))
    if name.endswith(("_ms", "_s")):
        return milliseconds(value if name.endswith("_ms") else value * 1000)
    if name == "bytes":
        return size(int(value))
    if not value:
        return tag("span.soft", "0")
    return tag(f"b.{_ALARMING[name]}", cell(value)) if name in _ALARMING else cell(value)
