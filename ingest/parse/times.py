"""Times and durations as people and gateways write them, as SQL. Results are microseconds."""

from gateaudit.core.sql import NULL, Sql, call, case, first_of, list_of, when
from gateaudit.core.units import MINUTE, SECOND

# Only forms that cannot be misread. 01/02/2026 takes a `time_format`.
_DATES = (
    *("%d/%b/%Y:", "%d.%m.%Y ", "%Y/%m/%d ", "%Y.%m.%d ", "%Y-%m-%d "),
    *("%d %b %Y ", "%b %d %Y ", "%d %B %Y ", "%B %d %Y ", "%d-%b-%Y "),
)
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p")
_HTTP_DATES = ("%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %-d %H:%M:%S %Y")
_ZONE = r"(?i)(?:Z|UTC|GMT|[+-]\d\d:?\d\d|:\d\d(?:\.\d+)?[+-]\d\d| \w+/\w+)$| [+-]\d{4} "
_EARLIEST_US, _LATEST_US = 10**14, 8 * 10**15
AMBIGUOUS_DATE = r"^\d\d?[/-]\d\d?[/-]\d\d"
NO_YEAR = r"^[A-Z][a-z]{2} +\d\d? \d\d:[\d:.]+$"
AMBIGUOUS_NUMBER = r"^[1-9]\d{0,2},\d{3}$"
_UNITS_US = {"ns": 1e-3, "us": 1, "µs": 1, "μs": 1, "ms": 1e3, "s": 1e6, "sec": 1e6}


def instant_us(text: Sql, time_format: str | None, states_utc: bool, *, unusual: bool) -> Sql:
    """A time without a zone is read in the database's zone, unless the format `states_utc`."""

    def parsed(form: str) -> Sql:
        return _in_us(call("try_strptime", text, form).cast("TIMESTAMPTZ"))

    iso = _in_us(text.try_cast("TIMESTAMP" if states_utc else "TIMESTAMPTZ"))
    usual = [
        (text.like("__/___/____:__:__:__ _____"), parsed("%d/%b/%Y:%H:%M:%S %z")),
        (text.like("____-__-_____:__%"), iso),
        (~text.contains(":"), _epoch_us(text)),
        (text.like("__/___/____:__:__:__.___"), parsed("%d/%b/%Y:%H:%M:%S.%g")),
    ]
    found = parsed(time_format) if time_format else case(usual)
    found = found.or_else(_unusual_us(text) if unusual else NULL).shared()
    return when(found.between(_EARLIEST_US, _LATEST_US), found).shared()


def _in_us(moment: Sql) -> Sql:
    return call("epoch_us", moment)


def http_date_us(text: Sql) -> Sql:
    return _in_us(call("try_strptime", text, list_of(_HTTP_DATES)))


def _epoch_us(text: Sql) -> Sql:
    """The size of the number tells its unit. A double cannot hold nanoseconds exactly."""
    number = text.try_cast("DOUBLE")
    return case(
        [
            (number < 1e11, (number * 1e6).try_cast("BIGINT")),
            (number < 1e14, (number * 1e3).try_cast("BIGINT")),
            (number < 1e17, number.try_cast("BIGINT")),
        ],
        text.try_cast("BIGINT") // 1000,
    )


def _unusual_us(text: Sql) -> Sql:
    tidy = (
        call("upper", call("trim", text, "[] "))
        # Kibana puts an at sign before the clock, and Go its own clock after the zone.
        .substitute(r" @| M=[+-][\d.]+$", "")
        .substitute(r"^[A-Z]{3}, |,( )|( ) +", r"\1\2")
        .substitute(r"([+-]\d{4}) (?:[A-Z]+|[+-]\d+)$", r"\1")
        .substitute(r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2")
        .substitute(r"(\d)T(\d)", r"\1 \2")
        .substitute(r" ?(?:Z|UTC|GMT)$", " +0000")
        .substitute(r" ?(?:UTC|GMT)?([+-]\d\d):?(\d\d)$", r" \1\2")
        .shared()
    )
    forms = [date + clock for date in _DATES for clock in _CLOCKS]
    zoned = call("try_strptime", tidy, list_of(f"{form} %z" for form in forms))
    local = call("try_strptime", tidy, list_of(forms)).cast("TIMESTAMP").cast("TIMESTAMPTZ")
    return when(
        text.contains(":"), when(tidy.matches(r" [+-]\d{4}$"), _in_us(zoned), _in_us(local))
    )


def resolution_us(text: Sql, instant: Sql) -> Sql:
    """How exact this one time is, at worst. A file is as exact as its most exact time."""
    return case(
        [
            ((instant % 1000).ne(0), 1),
            ((instant % SECOND).ne(0) | text.contains(".000"), 1000),
            ((instant % MINUTE).ne(0) | ~text.like("% __:__"), SECOND),
        ],
        MINUTE,
    )


def lacks_zone(text: Sql) -> Sql:
    plainly_has_one = text.ends_with("Z") | text.like("% +____") | ~text.contains(":")
    return when(plainly_has_one, False, ~text.matches(_ZONE))


def duration_us(text: Sql, unit: str | None) -> Sql:
    """A unit written after the number wins. With no unit at all, the result is NULL."""
    # From a minute up, Go writes 1h2m3.5s.
    minutes = text.extract(r"^(?:\d+h)?(\d+)m[\d.]+s$").try_cast("DOUBLE")
    hours = text.extract(r"^(\d+)h\d").try_cast("DOUBLE").or_else(0)
    number = text.extract(r"^(?:(?:\d+h)?\d+m)?([0-9.]+) ?[a-zµμ]+$").try_cast("DOUBLE")
    value = number * case((text.matches(rf"[\d ]{name}$"), us) for name, us in _UNITS_US.items())
    value += when(minutes.is_not_null(), (hours * 60 + minutes) * MINUTE, 0)
    if unit:
        bare = first_of(text.try_cast("DOUBLE"), _ungrouped(text).try_cast("DOUBLE"))
        if unit == "ns":
            # Kibana shows nanoseconds as milliseconds, under the same name.
            bare = when(~text.contains(".") | (bare >= 10_000) | bare.eq(0), bare)
        value = first_of(bare * _UNITS_US[unit], value)
    return value.try_cast("BIGINT")


def _ungrouped(text: Sql) -> Sql:
    """A spreadsheet's 1,200.5 or 1.200,5 or 1 200 or 1,5. But 1,200 could mean either."""
    grouped = r"^\d{1,3}(?:(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|(?:\pZ\d{3})+(?:[.,]\d+)?)$|^\d+,\d+$"
    digits = text.substitute(r"[.,](\d+)$", r"_\1").substitute(r"[.,\pZ]", "").replace("_", ".")
    return case(
        [
            (text.matches(r"^\d{1,3}(?:,\d{3}){2,}$"), text.replace(",", "")),
            (text.matches(grouped) & ~text.matches(AMBIGUOUS_NUMBER), digits),
        ]
    )
