"""Widgets that show a value which lives elsewhere, mostly in the URL, and report changes to it."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from gateaudit.core.units import MAX_COUNT
from gateaudit.dashboard import address
from gateaudit.reports.escaping import printable

Commit = Callable[[Any], None]


def bound(name: str, value: object, commit: Commit, words: str = "") -> dict[str, Any]:
    """The arguments for a widget whose default is `value`.

    If the value has changed by other means, such as Back, a new widget takes the old one's place.
    Setting the old one's state would miss it while it is out of sight, in a closed popover.
    A select box knows its value by its `words`, so the same goes for a change in those.
    """
    generations, name = st.session_state.setdefault("generations", {}), re.sub(r"\W", "-", name)
    number, was, was_called = generations.get(name, (0, value, words))
    is_renamed = value == was and words != was_called
    # A change of page can drop a widget's state here, while the browser still has its old value.
    number += is_renamed or st.session_state.get(f"{name}-{number}", was) != value
    generations[name] = number, value, words
    if number:
        # Streamlit would show the old one beside the new one until the page is complete.
        st.html(f"<style>.st-key-{name}-{number - 1} {{ display: none; }}</style>")
    key = f"{name}-{number}"
    return {"key": key, "on_change": lambda: commit(st.session_state[key])}


def pick(
    label: str, options: Mapping[str, str], value: str, commit: Commit, key: str = "", **more: Any
) -> None:
    """`options` has the words for each value."""
    values = list(dict.fromkeys([*options, value]))
    st.selectbox(
        label,
        values,
        values.index(value),
        lambda each: printable(options.get(each, each)),
        **bound(key or label, value, commit, options.get(value, value)),
        **more,
    )


def choice(
    label: str, name: str, options: Mapping[str, str], default: str = "", **more: Any
) -> str:
    """One of the options, kept in the URL under `name`."""
    value = address.get(name, default)
    value = value if value in options else default

    def commit(each: str) -> None:
        address.change(**{name: "" if each == default else each})

    pick(label, options, value, commit, name, **more)
    return value


def text(label: str, value: str, commit: Commit, **more: Any) -> None:
    st.text_input(label, value, type="search", **bound(label, value, commit), **more)


def count(label: str, value: int | None, commit: Commit, **more: Any) -> None:
    st.number_input(label, 0, MAX_COUNT, value, **bound(label, value, commit), **more)


def moment(label: str, value: datetime, zone: tzinfo, commit: Commit, **more: Any) -> None:
    shown = value.astimezone(zone).replace(second=0, microsecond=0, tzinfo=None)
    own = bound(label, shown, lambda each: commit(each.replace(tzinfo=zone)))
    st.datetime_input(label, shown, format="YYYY-MM-DD", step=60, **own, **more)


def chart(figure: go.Figure, name: str, on_select: Commit | None = None) -> None:
    # A new key after each click clears the selection, so the same mark can be clicked again.
    key = f"chart-{name}-{st.session_state.get('clicks', 0)}"

    def select() -> None:
        selection = st.session_state[key].selection
        if on_select and (selection.points or selection.box):
            st.session_state["clicks"] = st.session_state.get("clicks", 0) + 1
            on_select(selection)

    clicks: dict[str, Any] = (
        {"on_select": select, "selection_mode": ("points", "box")} if on_select else {}
    )
    st.plotly_chart(figure, key=key, config={"displayModeBar": False}, **clicks)


def download(
    label: str, file: str, content: str | bytes | Callable[[], str | bytes], **more: Any
) -> None:
    own: dict[str, Any] = {"key": f"download-{file}", "icon": ":material/download:"} | more
    st.download_button(label, content, file, on_click="ignore", **own)
