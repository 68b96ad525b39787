"""Headings, banners, tiles, tabs and cards. A tone is a key of the palette."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from gateaudit.dashboard import address
from gateaudit.dashboard.parts.markup import Content, Html, draw, tag
from gateaudit.dashboard.words import on_screen
from gateaudit.reports.briefing import Point
from gateaudit.reports.document import Document, Heading, Item


class Tile(NamedTuple):
    label: str
    value: str
    note: Content = None
    tone: str = "plain"
    href: str | None = None


def heading(title: str, statement: Sequence[str], above: Content = None) -> DeltaGenerator:
    """With the scope's statement. Returns the place for the page's buttons."""
    row = st.container(key="heading", horizontal=True, vertical_alignment="center", wrap=False)
    with row:
        parts = (tag("span", each) for each in statement)
        draw(tag("h1", above and tag("span.above", above), title), tag("p.statement", parts))
    return row


def button(label: str, href: str) -> Html:
    return tag("a.button", label, href=href)


def buttons(links: Mapping[str, str]) -> None:
    beside(tag("div.buttons", (button(*each) for each in links.items())))


def beside(content: Content) -> None:
    """Only as wide as it needs to be, for a row of controls."""
    st.html(tag("div.ga", content), width="content")


def copy_link(kind: str, href: str) -> Html:
    return tag(kind, "Copy link", href=href, data_copy="true")


def badge(tone: str, text: str) -> Html:
    return tag(f"span.badge.{tone}", text)


def banner(tone: str, text: str, detail: Content = None) -> None:
    draw(tag(f"div.banner.{tone}", tag("strong", text), detail and tag("p", detail), role="status"))


def conclusion(point: Point) -> None:
    banner(point.tone, point.text, point.detail)


def sentence(message: str) -> Content:
    """A message of the library, whose quoted code is set as such."""
    parts = on_screen(message).split("`")
    return [tag("code", each) if position % 2 else each for position, each in enumerate(parts)]


def failure(error: Exception | str, text: str) -> None:
    banner("error", text, sentence(str(error)))


def messages(texts: Iterable[str]) -> Html:
    return tag("ul.messages", (tag("li", sentence(each)) for each in dict.fromkeys(texts)))


def caveats(texts: Sequence[str], text: str = "These figures are incomplete") -> None:
    if texts:
        draw(tag("div.banner.not_checked", tag("strong", text), messages(texts), role="status"))


def note(*content: Content) -> None:
    draw(tag("p.soft", content))


def tiles(*shown: Tile) -> None:
    draw(
        tag(
            "div.tiles",
            (
                tag(
                    f"{'a' if each.href else 'div'}.tile.{each.tone}",
                    tag("span.label", each.label),
                    tag("span.value", each.value),
                    tag("span.soft", each.note),
                    href=each.href,
                )
                for each in shown
            ),
        )
    )


def tabs(options: Mapping[str, str], name: str = "tab") -> str:
    """Returns the open one, which is kept in the URL."""
    default = next(iter(options))
    chosen = address.get(name) if address.get(name) in options else default
    links = (
        tag(
            "a",
            label,
            href=address.link(**{name: "" if key == default else key}),
            aria_current="true" if key == chosen else None,
            data_stay="true",
        )
        for key, label in options.items()
    )
    draw(tag("nav.tabs", links))
    return chosen


def card(
    name: str,
    title: Content = "",
    aside: Content = None,
    height: Literal["stretch", "content"] = "stretch",
) -> DeltaGenerator:
    """`name` tells it from the page's other cards."""
    box = st.container(key=f"card-{re.sub('[^a-z0-9]', '-', name.lower())}", height=height)
    if title:
        with box:
            subheading(title, aside)
    return box


def subheading(title: Content, aside: Content = None) -> None:
    draw(tag("div.subheading", tag("h2", title), aside and tag("span.soft", aside)))


def facts(pairs: Mapping[str, Content]) -> Html:
    """Those without a value are left out."""
    items = (tag("div", tag("dt", key), tag("dd", each)) for key, each in pairs.items() if each)
    return tag("dl.facts", items)


def prose(document: Document) -> None:
    """A report that is written to be sent on."""

    def shown(block: object) -> Content:
        if isinstance(block, Heading):
            return tag("h3", block.text)
        if isinstance(block, Item):
            details = tag("p.soft", " ".join(block.details)) if block.details else None
            return tag("div.item", tag("p", sentence(block.text)), details)
        return tag("p", str(block))

    draw(tag("div.prose", map(shown, document)))
