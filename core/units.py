"""Rates, durations, sizes, shares and statuses, in the spellings that people use."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, WithJsonSchema

from gateaudit.core.errors import InputError

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
WEEK, MONTH = 7 * DAY, 30 * DAY
MAX_COUNT = 10**9

_PERIODS = {
    "second": SECOND,
    "minute": MINUTE,
    "hour": HOUR,
    "day": DAY,
    "week": WEEK,
    "month": MONTH,
}
_SHORT = {"ms": 1000, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_SPELLINGS = {"sec": "second", "min": "minute", "hr": "hour", "w": "week", "mo": "month"}
_NUMBER = r"\d{1,3}(?:[, _\u00a0]\d{3})+|\d{1,15}(?:\.\d{1,9})?"
_RATE = re.compile(
    rf"({_NUMBER})\s*(k)?\s*(?:r|req|reqs|requests?|calls?)?\s*(?:/|p(?=[smhd]$)|per |an? "
    r"|every )(.+)"
)
_BYTES = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def _number(text: str) -> Fraction:
    return Fraction(re.sub(r"[, _\u00a0]", "", text))


def _span(text: str) -> tuple[int, str] | None:
    found = re.fullmatch(rf"({_NUMBER})?\s*([a-z]+)", text.strip())
    if not found:
        return None
    unit = found[2] if found[2] in _SHORT else found[2].removesuffix("s")
    unit = _SPELLINGS.get(unit, unit)
    length = _SHORT.get(unit) or _PERIODS.get(unit)
    return (round(_number(found[1] or "1") * length), unit) if length else None


def parse_duration(value: Any) -> int:
    """Microseconds. A bare number is seconds."""
    text = str(value).strip().lower()
    span = _span(f"{text}s" if re.fullmatch(_NUMBER, text) else text)
    if span is None or span[0] > 3660 * DAY:
        raise ValueError(f"'{value}' is not a duration; write it like 500ms, 30s, 5m or 24h")
    return span[0]


def format_duration(microseconds: int) -> str:
    for unit, length in reversed(_SHORT.items()):
        if microseconds and microseconds % length == 0:
            return f"{microseconds // length}{unit}"
    return f"{microseconds / SECOND:.6f}".rstrip("0").rstrip(".") + "s"


@dataclass(frozen=True)
class Rate:
    count: int | None
    """None is unlimited."""
    period_us: int = MINUTE
    calendar: bool = False
    """The period is a calendar week or month, not a fixed length of time."""

    def __str__(self) -> str:
        if self.count is None:
            return "unlimited"
        named = [name for name, length in _PERIODS.items() if length == self.period_us]
        if named and (self.calendar or self.period_us < WEEK):
            return f"{self.count}/{named[0]}"
        return f"{self.count}/{format_duration(self.period_us)}"

    @property
    def per_second(self) -> float:
        return float("inf") if self.count is None else self.count * SECOND / self.period_us

    def with_count(self, count: int) -> "Rate":
        return Rate(count, self.period_us, self.calendar)


def parse_rate(value: Any) -> Rate:
    if isinstance(value, Rate):
        return value
    text = str(value).strip().lower()
    if text == "unlimited":
        return Rate(None)
    found = _RATE.fullmatch(text)
    span = _span(found[3]) if found else None
    if not found or not span or not 1000 <= span[0] <= 366 * DAY:
        raise ValueError(
            f"'{value}' is not a rate; write it like 60/minute, 25/10s, 10000/day or unlimited"
        )
    count = _number(found[1]) * (1000 if found[2] else 1)
    if count.denominator != 1:
        whole = Rate(count.numerator, span[0] * count.denominator)
        raise ValueError(f"the count must be a whole number; write {whole}")
    if count > MAX_COUNT:
        raise ValueError(f"the count is above the limit of {MAX_COUNT:,}; write unlimited")
    return Rate(int(count), span[0], span in ((WEEK, "week"), (MONTH, "month")))


def parse_size(value: Any) -> int:
    found = re.fullmatch(rf"({_NUMBER})\s*([kmg]i?)?b?", str(value).strip().lower())
    if not found:
        raise ValueError(f"'{value}' is not a size; write it like 16KiB, 10MiB or 1000000")
    return round(_number(found[1]) * _BYTES[found[2] or ""])


def parse_share(value: Any) -> float:
    """`0.5%` or `0.005`. A bare 1 could be 1% or everything, so it is refused."""
    text = str(value).strip()
    number = text.removesuffix("%").strip().replace(",", ".")
    if re.fullmatch(r"\d*\.?\d+(e-\d+)?", number):
        share = float(number) / 100 if text.endswith("%") else float(number)
        if share < 1 or (share == 1 and text.endswith("%")):
            return share
    raise ValueError(f"'{value}' is not a share; write it like 0.5%")


def share_option(value: str | float | None, option: str) -> float | None:
    """A share that was given as an option or an argument."""
    try:
        return None if value is None else parse_share(value)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def parse_status(value: Any) -> str:
    text = str(value).strip().lower()
    if not re.fullmatch(r"[1-5]xx|[1-9]\d\d(-[1-9]\d\d)?", text):
        raise ValueError(f"'{value}' is not a status; write it like 404, 2xx or 502-504")
    return text


def status_range(status: str) -> tuple[int, int]:
    """The lowest and highest status that `404`, `2xx` or `502-504` stands for."""
    return int(status[:3].replace("xx", "00")), int(status[-3:].replace("xx", "99"))


def _text_like(example: str) -> WithJsonSchema:
    return WithJsonSchema({"type": ["string", "number"], "examples": [example]})


RateField = Annotated[
    Rate, PlainValidator(parse_rate), PlainSerializer(str), _text_like("60/minute")
]
Duration = Annotated[
    int, PlainValidator(parse_duration), PlainSerializer(format_duration), _text_like("30s")
]
Size = Annotated[int, BeforeValidator(parse_size), _text_like("10MiB")]
Share = Annotated[
    float,
    PlainValidator(parse_share),
    PlainSerializer(lambda x: f"{x * 100:g}%"),
    _text_like("90%"),
]
Status = Annotated[str, BeforeValidator(parse_status), _text_like("2xx")]
