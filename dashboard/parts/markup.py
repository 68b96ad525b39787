"""HTML in which any plain string is text."""

import html
from collections.abc import Iterable

import streamlit as st

from gateaudit.reports.escaping import printable


class Html(str):
    """Only `tag` makes one."""


Content = str | Iterable["Content"] | None


def tag(kind: str, *content: Content, **attributes: str | None) -> Html:
    """`kind` is an element and its classes, as in `span.soft.small`."""
    name, *classes = kind.split(".")
    stated = "".join(
        f' {key.replace("_", "-")}="{html.escape(printable(value))}"'
        for key, value in {"class": " ".join(classes), **attributes}.items()
        if value
    )
    return Html(f"<{name}{stated}>{_joined(content)}</{name}>")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(printable(content))
    return "".join(map(_joined, content or ()))


def draw(*content: Content) -> None:
    st.html(tag("div.ga", content))
