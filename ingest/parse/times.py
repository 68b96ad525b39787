"""Times and durations as people and gateways write them, as SQL. Results are microseconds."""

from gateaudit.ingest.sql import Steps, case, extract, literal, literals, matches, substitute

# Only forms that cannot be misread. 01/02/2026 takes a `time_format`.
_DATES = (
    *("%d/%b/%Y:", "%d.%m.%Y ", "%Y/%m/%d ", "%Y.%m.%d ", "%Y-%m-%d "),
    *("%d %b %Y ", "%b %d %Y ", "%d %B %Y ", "%B %d %Y ", "%d-%b-%Y "),
)
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p")
_HTTP_DATES = ("%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %-d %H:%M:%S %Y")
_ZONE = r"(?i)(?:Z|UTC|GMT|[+-]\d\d:?\d\d|:\d\d(?:\.\d+)?[+-]\d\d| \w+/\w+)$"
_EARLIEST_US, _LATEST_US = 10**14, 8 * 10**15
AMBIGUOUS_DATE = r"^\d\d?[/-]\d\d?[/-]\d\d"
_UNITS_US = {"ns": 1e-3, "us": 1, "µs": 1, "ms": 1e3, "s": 1e6, "sec": 1e6}


def instant_us(
    steps: Steps, text: str, time_format: str | None, states_utc: bool, *, unusual: bool
) -> str:
    """A time without a zone is read in the connection's zone, unless the format `states_utc`."""

    def parsed(form: str) -> str:
        return f"epoch_us(try_strptime({text}, {literal(form)})::TIMESTAMPTZ)"

    iso = f"epoch_us(try_cast({text} AS {'TIMESTAMP' if states_utc else 'TIMESTAMPTZ'}))"
    usual = [
        (f"{text} LIKE '__/___/____:__:__:__ _____'", parsed("%d/%b/%Y:%H:%M:%S %z")),
        (f"{text} LIKE '____-__-_____:__%'", iso),
        (f"NOT contains({text}, ':')", _epoch_us(text)),
        (f"{text} LIKE '__/___/____:__:__:__.___'", parsed("%d/%b/%Y:%H:%M:%S.%g")),
    ]
    found = parsed(time_format) if time_format else case(usual)
    found = steps.let(f"coalesce({found}, {_unusual_us(text)})" if unusual else found)
    return steps.let(case([(f"{found} BETWEEN {_EARLIEST_US} AND {_LATEST_US}", found)]))


def http_date_us(text: str) -> str:
    return f"epoch_us(try_strptime({text}, [{literals(_HTTP_DATES)}]))"


def _epoch_us(text: str) -> str:
    """The size of the number tells its unit. A double cannot hold nanoseconds exactly."""
    number = f"try_cast({text} AS DOUBLE)"
    return case(
        [
            (f"{number} < 1e11", f"try_cast({number} * 1e6 AS BIGINT)"),
            (f"{number} < 1e14", f"try_cast({number} * 1e3 AS BIGINT)"),
            (f"{number} < 1e17", f"try_cast({number} AS BIGINT)"),
        ],
        f"try_cast({text} AS BIGINT) // 1000",
    )


def _unusual_us(text: str) -> str:
    tidy = substitute(f"upper(trim({text}, '[] '))", r"^[A-Z]{3}, |,( )|( ) +", r"\1\2")
    tidy = substitute(tidy, r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2")
    tidy = substitute(tidy, r"(\d)T(\d)", r"\1 \2")
    tidy = substitute(tidy, r" ?(?:Z|UTC|GMT)$", " +0000")
    tidy = substitute(tidy, r" ?(?:UTC|GMT)?([+-]\d\d):?(\d\d)(?: [A-Z]+)?$", r" \1\2")
    forms = [date + clock for date in _DATES for clock in _CLOCKS]
    zoned = f"try_strptime(t, [{literals(form + ' %z' for form in forms)}])"
    local = f"try_strptime(t, [{literals(forms)}])::TIMESTAMP::TIMESTAMPTZ"
    parsed = case([(matches("t", r" [+-]\d{4}$"), f"epoch_us({zoned})")], f"epoch_us({local})")
    return (
        f"CASE WHEN contains({text}, ':') THEN list_transform([{tidy}], lambda t: {parsed})[1] END"
    )


def resolution_us(text: str, instant: str) -> str:
    """An upper bound from one record. The finest in a file is the file's."""
    return case(
        [
            (f"{instant} % 1000 <> 0", "1"),
            (f"{instant} % 1000000 <> 0 OR contains({text}, '.000')", "1000"),
            (f"{instant} % 60000000 <> 0 OR {text} NOT LIKE '% __:__'", "1000000"),
        ],
        "60000000",
    )


def lacks_zone(text: str) -> str:
    quick = f"ends_with({text}, 'Z') OR {text} LIKE '% +____' OR NOT contains({text}, ':')"
    return f"CASE WHEN {quick} THEN false ELSE NOT {matches(text, _ZONE)} END"


def duration_us(text: str, unit: str | None) -> str:
    """A unit written after the number wins. With no unit at all there is no value: no guess."""
    number = f"try_cast({extract(text, r'^([0-9.]+) ?[a-zµ]+$')} AS DOUBLE)"
    written = case((f"ends_with({text}, '{name}')", str(us)) for name, us in _UNITS_US.items())
    value = f"{number} * {written}"
    if unit:
        bare = f"coalesce(try_cast({text} AS DOUBLE), try_cast({_ungrouped(text)} AS DOUBLE))"
        value = f"coalesce({bare} * {_UNITS_US[unit]}, {value})"
    return f"try_cast({value} AS BIGINT)"


def _ungrouped(text: str) -> str:
    """A spreadsheet's 1,200.5 or 1.200,5 or 1 200. A lone comma could mean either, so not 1,200."""
    grouped = r"^\d{1,3}(?:(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|(?:\pZ\d{3})+(?:[.,]\d+)?)$"
    digits = substitute(substitute(text, r"[.,](\d+)$", r"_\1"), r"[.,\pZ]", "")
    return case([(matches(text, grouped), f"replace({digits}, '_', '.')")])
