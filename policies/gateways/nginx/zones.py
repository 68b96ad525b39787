"""The zones of a config, the lines that apply them, and how their numbers are written."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gateaudit.core.nginx_config import Directive
from gateaudit.core.units import MINUTE, SECOND, Rate
from gateaudit.policies.gateways.imported import Edit, Imported
from gateaudit.policies.gateways.rates import restated
from gateaudit.policies.limits import Limit

KINDS = ("limit_req", "limit_conn")


@dataclass(frozen=True)
class Zone:
    directive: Directive
    name: str
    key: str
    rate: str | None

    def word(self, start: str) -> int | None:
        """Its position among the spans."""
        return _position(self.directive, start)

    @property
    def key_word(self) -> int:
        return self.directive.args.index(self.key) + 1


@dataclass(frozen=True)
class Setting:
    """What one `limit_req` or `limit_conn` says."""

    kind: str
    zone: str
    numbers: tuple[tuple[str, int | bool], ...]


class Zones(dict[str, Zone]):
    def __init__(self, directives: Iterable[Directive], imported: Imported) -> None:
        self._imported, self._unreadable = imported, set[str]()
        for each in (e for e in directives if e.name.removesuffix("_zone") in KINDS):
            if each.name.endswith("_zone"):
                self._add(each)

    def _add(self, line: Directive) -> None:
        named = dict(
            each.partition("=")[::2] for each in line.args if re.match("zone=|rate=", each)
        )
        name = named.get("zone", "").partition(":")[0]
        keys = [each for each in line.args if not re.match("zone=|rate=|sync$", each)]
        found = re.fullmatch(r"0*([1-9]\d{0,8})(r/[sm])?", named.get("rate", "1"))
        if not name or len(keys) != 1 or not found:
            self._unreadable.add(name)
            self._imported.leave_out(line, f"the zone {name} has no plain key, name and rate")
            return
        rate = found[1] + (found[2] or "r/s") if line.name == "limit_req_zone" else None
        self.setdefault(name, Zone(line, name, keys[0], rate))

    def setting_of(self, line: Directive) -> Setting | None:
        """None, with a note, for a line that cannot be used."""
        if line.name == "limit_req":
            found = re.fullmatch(
                r"(?:(?:zone=\S+|(?:burst|delay)=\d{1,9}|nodelay) )+", _joined(line)
            )
            named = dict(each.partition("=")[::2] for each in line.args)
        else:
            found = re.fullmatch(r"\S+ \d{1,9} ", _joined(line))
            named = dict(zip(("zone", "max"), line.args, strict=False))
        name = named.pop("zone", "")
        if not found or not name:
            self._imported.leave_out(line, f"this `{line.name}` has no plain zone and numbers")
        elif name not in self or self[name].directive.name != f"{line.name}_zone":
            if name not in self._unreadable:
                text = f"the zone {name} is not defined here; give the file that defines it too"
                self._imported.leave_out(line, text)
        else:
            order = [each for each in ("max", "burst", "nodelay", "delay") if each in named]
            order = [each for each in order if each != "delay" or "nodelay" not in named]
            return Setting(
                line.name, name, tuple((e, int(named[e]) if named[e] else True) for e in order)
            )
        return None


def _joined(line: Directive) -> str:
    return "".join(f"{each} " for each in line.args)


def _position(line: Directive, start: str) -> int | None:
    return next((at for at, each in enumerate(line.args, 1) if each.startswith(start)), None)


def rate_text(rate: Rate) -> str:
    own = restated(rate, (SECOND, MINUTE), "nginx takes a whole number of r/s or r/m")
    return f"{own.count}r/{'s' if own.period_us == SECOND else 'm'}"


def arguments_of(limit: Limit, zone: str) -> str:
    """Of the `limit_req` or `limit_conn` that applies it."""
    if limit.rate is None:
        return f"{zone} {limit.max}"
    return f"zone={zone}{_burst(limit)}{_delay(limit)}"


def _burst(limit: Limit) -> str:
    return f" burst={limit.burst}" if limit.burst else ""


def _delay(limit: Limit) -> str:
    return " nodelay" if limit.nodelay else f" delay={limit.delay}" if limit.delay else ""


def numbers(zone: Zone, lines: Iterable[Directive], limit: Limit) -> Iterator[Edit]:
    if limit.rate:
        yield _word(zone.directive, zone.word("rate="), f" rate={rate_text(limit.rate)}")
    for line in lines:
        if limit.rate is None:
            yield _word(line, 2, f" {limit.max}")
            continue
        burst, delay = (
            _position(line, "burst="),
            _position(line, "nodelay") or _position(line, "delay="),
        )
        if burst or delay:
            yield _word(line, burst, _burst(limit), after=_position(line, "zone="))
            yield _word(line, delay, _delay(limit))
        else:
            yield _word(line, None, _burst(limit) + _delay(limit))


def _word(line: Directive, position: int | None, text: str, after: int | None = None) -> Edit:
    """`text` starts with a space, or is empty to drop the word."""
    if position is None:
        end = line.spans[after or -2][1]
        return Edit(line.file, (end, end), text)
    start, end = line.spans[position]
    return Edit(line.file, (start, end), text.lstrip())
