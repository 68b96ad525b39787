"""Regular expressions in a policy. They are RE2, as DuckDB and Arrow run them."""

import re
from collections.abc import Iterable
from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator


def _regex(pattern: str) -> str:
    try:
        matches_nothing = pc.match_substring_regex(pa.array([""]), pattern)[0].as_py()
    except pa.ArrowInvalid as error:
        reason = str(error).removeprefix("Invalid regular expression: ")
        raise ValueError(f"not an RE2 pattern, which has no look-around: {reason}") from None
    if matches_nothing:
        raise ValueError("this pattern matches empty text, and so everything")
    return pattern


Regex = Annotated[str, AfterValidator(_regex)]


def wildcards(texts: Iterable[str], star: str) -> str:
    """A regular expression for any of the texts, in which `*` stands for `star`."""
    return "|".join(re.escape(each).replace(r"\*", star) for each in texts)
