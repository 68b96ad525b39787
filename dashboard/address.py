"""A viewer's choices live in the URL, and so survive Back, a reload and being shared."""

from typing import cast
from urllib.parse import urlencode

import streamlit as st

HOME = "overview"
CANDIDATE = "candidate"
SCOPE = ("sample", "policy", "openapi", "range", "since", "until", "zone", "caller", "route")
"""These carry across pages, as the candidate does. Any other choice belongs to one page."""
PAGING = "_page"
"""Ends the name under which a table keeps its page."""
LONGEST_CANDIDATE = 6000
"""A proxy refuses a URL much beyond this."""


def _choices() -> dict[str, str]:
    return cast(dict[str, str], st.session_state["choices"])


def arrive() -> None:
    """Starts a run. A candidate is work, so Back does not undo it: only opening a link sets it."""
    found = st.query_params.to_dict()
    if "choices" in st.session_state:
        found[CANDIDATE] = get(CANDIDATE)
    _publish(found)


def get(name: str, default: str = "") -> str:
    return _choices().get(name, default)


def change(**values: str) -> None:
    """An empty value removes the choice."""
    _publish(_from_the_first_page(_choices()) | values)


def link(page: str | None = None, **values: str) -> str:
    """To another page in this scope, or to this page with its other choices kept."""
    if page is None:
        is_paging = any(name.endswith(PAGING) for name in values)
        kept = _choices() if is_paging else _from_the_first_page(_choices())
    else:
        kept = {name: get(name) for name in (*SCOPE, CANDIDATE)}
    path = "" if page is None else "./" if page == HOME else page
    return f"{path}?{urlencode(_for_a_url(kept | values), safe='/:')}"


def all_of(sample: str) -> dict[str, str]:
    """The choices for the whole of that sample, or of the store, with nothing else in scope."""
    return dict.fromkeys(SCOPE, "") | {"sample": sample}


def _from_the_first_page(choices: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in choices.items() if not name.endswith(PAGING)}


def _for_a_url(choices: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in choices.items()
        if value and (name != CANDIDATE or len(value) <= LONGEST_CANDIDATE)
    }


def _publish(choices: dict[str, str]) -> None:
    st.session_state["choices"] = {name: value for name, value in choices.items() if value}
    if (shown := _for_a_url(choices)) != st.query_params.to_dict():
        st.query_params.from_dict(shown)
