"""What collectors and terminals put before a line."""

from dataclasses import dataclass

import pyarrow.compute as pc

from gateaudit.ingest.framing.records import Records, replaced, with_stamps

ZONED_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)"
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?: ?(?:Z|UTC|[+-]\d\d:?\d\d))?"
_SYSLOG_TIME = rf"[A-Z][a-z]{{2}} +\d+ [\d:.]+|(?:[A-Z][a-z]{{2}} )?{_TIME}(?: [A-Z]{{3,4}})?"
_TAG = r"[A-Za-z][\w./-]*(?:\[[\w.-]+\])?: "


@dataclass(frozen=True)
class Prefix:
    name: str
    pattern: str

    def unwrap(self, batch: Records, *, stamps: bool) -> Records:
        if stamps:
            found = pc.extract_regex(batch["text"], f"(?P<prefix>{self.pattern})")
            times = pc.extract_regex(pc.struct_field(found, "prefix"), f"(?P<time>{_TIME})")
            batch = with_stamps(batch, pc.struct_field(times, "time"))
        # All but the colours stand at the start, and so are found once.
        times_found = 1 if self.pattern.startswith("^") else None
        bare = pc.replace_substring_regex(
            batch["text"], self.pattern, "", max_replacements=times_found
        )
        return replaced(batch, "text", bare)


PREFIXES = (
    Prefix("colours", r"(?:\x1b|#033)\[[\d;]*m"),
    Prefix(
        "syslog",
        rf"^(?:<\d+>)?(?:(?:{_SYSLOG_TIME}) (?:[^ ]+ )?)?{_TAG}"
        rf"|^(?:\d+ )?<\d+>1 {ZONED_TIME} (?:[^ ]+ ){{4}}(?:- |(?:\[[^\]]*\])+ )?",
    ),
    Prefix("a host's tag", rf"^[\w.-]+ {_TAG}"),
    Prefix("a time prefix", rf"^(?:\d{{13,19}}\t)?(?:{_TIME}|\[{_TIME}\])[ \t]"),
    Prefix("a service prefix", r"^[\w.@-]+ +\| |^\[pod/[^\]]+\] |^[\w.-]+/[\w./\[\]$-]+ "),
    Prefix("Loki labels", r'^\{(?:\w+="(?:[^"\\]|\\.)*",? ?)*\}\s+'),
    Prefix("Ruby's logger", rf"^[A-Z], \[{_TIME} #\d+\] +[A-Z]+ -- [^:]*: "),
    Prefix("tags", r"^(?:\[[\w.-]+\] )+"),
    Prefix("grep output", r"^[\w./-]*[./_]log(?:[.-]\w+)*:"),
    Prefix("an indent", r"^[ \t]+"),
)
