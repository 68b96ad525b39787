"""Regular expressions in a policy. They are RE2, as DuckDB and Arrow run them."""

import itertools
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

_PLAIN = r"(?:\\[^\w\s]|[^\\.^$*+?()\[\]{}|])"
_CHOICE = rf"\((?:\?:|\?P?<\w+>)?({_PLAIN}*(?:\|{_PLAIN}*)*)\)"
_PIECE = re.compile(rf"(?:({_PLAIN})|{_CHOICE})(\?(?!\?)|(?![*+?{{]))")
_ESCAPE_OR_CLASS = r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]"
_MOST_TEXTS = 200


@lru_cache(maxsize=1 << 16)
def is_found(pattern: str, text: str) -> bool:
    try:
        return bool(pc.match_substring_regex(pa.array([text]), pattern)[0].as_py())
    except pa.ArrowInvalid as error:
        reason = str(error).removeprefix("Invalid regular expression: ")
        raise ValueError(f"not an RE2 pattern, which has no look-around: {reason}") from None


def checked_regex(pattern: str) -> str:
    if is_found(pattern, ""):
        raise ValueError("this pattern matches empty text, and so everything")
    return pattern


def matches_everything(pattern: str) -> bool:
    return is_found(pattern, "") and is_found(pattern, "\x00?\x00")


def checked_anchored(pattern: str) -> str:
    """Unlike one that is searched for, it may fit empty text, as `^(/v1)?$` does."""
    return checked_regex(pattern) if matches_everything(pattern) else pattern


Regex = Annotated[str, AfterValidator(checked_regex)]
AnchoredRegex = Annotated[str, AfterValidator(checked_anchored)]


def wildcards(texts: Iterable[str], star: str) -> str:
    """A regular expression for any of the texts, in which `*` stands for `star`."""
    return "|".join(re.escape(each).replace(r"\*", star) for each in texts)


def any_value(values: Iterable[str]) -> str:
    """The same for whole values, of which one that starts with `~` is a regular expression."""
    values = list(values)
    plain = [each for each in values if not each.startswith("~")]
    regexes = [f"(?:{each[1:]})" for each in values if each.startswith("~")]
    return "|".join([f"^(?:{wildcards(plain, '.*')})$"] * bool(plain) + regexes)


def outer_places(regex: str) -> list[int]:
    """The positions of its characters that are in no group, class or escape."""
    places, depth = [], 0
    for each in re.finditer(rf"{_ESCAPE_OR_CLASS}|.", regex, re.S):
        depth -= each[0] == ")"
        places += [each.start()] * (depth == 0 and len(each[0]) == 1)
        depth += each[0] == "("
    return places


def branches(regex: str) -> list[str]:
    """Its outermost alternatives, without a leading `(?i)`."""
    regex = regex.removeprefix("(?i)")
    cuts = [-1, *(each for each in outer_places(regex) if regex[each] == "|"), len(regex)]
    return [regex[start + 1 : end] for start, end in itertools.pairwise(cuts)]


def spelled_out(regex: str) -> tuple[list[str], str]:
    """The few texts that its start can stand for, and the rest: `a(b|c)\\d` gives ab and ac."""
    texts, at = [""], 0
    while piece := _PIECE.match(regex, at):
        choices = [piece[1]] if piece[1] else re.findall(rf"\|({_PLAIN}*)", f"|{piece[2]}")
        choices = [re.sub(r"\\(.)", r"\1", each) for each in choices] + [""] * bool(piece[3])
        if len(texts) * len(choices) > _MOST_TEXTS:
            break
        texts, at = [text + each for text in texts for each in choices], piece.end()
    return texts, regex[at:]


@lru_cache(maxsize=1 << 12)
def literal_starts(regex: str) -> tuple[str, ...]:
    """Whatever it fits starts with one of these, apart from letter case."""
    return tuple(
        text
        for each in branches(regex)
        for text in (spelled_out(each[1:])[0] if each.startswith("^") else [""])
    )


def literal_ends(regex: str) -> list[str]:
    """Whatever it fits ends with one of these, apart from letter case."""
    ends = []
    for each in branches(regex):
        dots = (found.start() for found in re.finditer(r"(?<!\\)\\\.", each))
        tails = (spelled_out(each[start:]) for start in dots)
        ends += next((texts for texts, rest in tails if rest == "$"), [""])
    return ends


def confined(regex: str, stop: str) -> str:
    """For a part of a longer text: it fits from that part's start, and never crosses a `stop`."""

    def narrowed(found: re.Match[str]) -> str:
        own = {".": f"[^{stop}]", "$": f"(?:[{stop}]|$)", r"\S": rf"[^\s{stop}]"}
        is_negated = found[0].startswith("[^") and found[0][2] not in "]-"
        return f"[^{stop}{found[0][2:]}" if is_negated else own.get(found[0], found[0])

    inner = (re.sub(rf"{_ESCAPE_OR_CLASS}|[.$]", narrowed, each) for each in branches(regex))
    choices = [each[1:] if each.startswith("^") else f"[^{stop}]*{each}" for each in inner]
    whole = f"(?:{'|'.join(choices)})" if choices[1:] else choices[0]
    return f"(?i:{whole})" if regex.startswith("(?i)") else whole
