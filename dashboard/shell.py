"""What every page view shares: the navigation, the scope, and failures shown as advice."""

import logging
from pathlib import Path

import duckdb
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from gateaudit.core.errors import GateauditError
from gateaudit.dashboard import address, scope_bar, stores, welcome
from gateaudit.dashboard.parts import blocks, theme
from gateaudit.dashboard.parts.markup import draw, tag
from gateaudit.dashboard.scope import Scope
from gateaudit.dashboard.startup import Startup

REFRESH_S = 3
PAGES = {
    address.HOME: "Overview",
    "findings": "Findings",
    "callers": "Callers",
    "routes": "Routes",
    "what-if": "What-if",
    "changes": "Changes",
    "warnings": "Warnings",
    "requests": "Requests",
    "data": "Data",
}


def render() -> None:
    pages = [
        st.Page(
            Path("views") / f"{name.replace('-', '_')}.py",
            title=title,
            url_path=name,
            default=name == address.HOME,
        )
        for name, title in PAGES.items()
    ]
    page = st.navigation(pages, position="hidden")
    st.set_page_config(f"{page.title} · gateaudit", theme.MARK, layout="wide")
    address.arrive()
    startup = Startup.current()
    with st.container(key="frame"):
        theme.apply()
        bar = st.empty()
    _navigation(bar, page.title)
    try:
        # Before the scope is read, so that no data can arrive unnoticed between the two.
        with st.container(key="watch"):
            _watch(Path(startup.store), _identity(Path(startup.store)))
        scope = st.session_state["scope"] = scope_bar.read(startup)
        # Reading the scope may have put a caller's name in the place of a token.
        _navigation(bar, page.title)
        _show(page, scope, startup)
    except GateauditError as error:
        blocks.failure(error, "This cannot be shown")
        reset = address.all_of(address.get("sample"))
        draw(blocks.button("Start again from all the data", address.link(address.HOME, **reset)))
    except duckdb.Error as error:
        logging.getLogger(__name__).error("a query failed: %s", type(error).__name__)
        stores.forget()
        advice = "It may have been pruned just now. Reload the page."
        blocks.banner("error", "The store could not be read", advice)


def _navigation(bar: DeltaGenerator, title: str) -> None:
    marks = {"what-if": ".edited"} if address.get(address.CANDIDATE) else {}
    links = (
        tag(
            f"a{marks.get(name, '')}",
            each,
            href=address.link(name),
            aria_current="page" if each == title else None,
        )
        for name, each in PAGES.items()
    )
    with bar:
        draw(tag("nav.bar", tag("span.mark", "gate", tag("b", "audit")), links))


def _show(page: st.Page, scope: Scope | None, startup: Startup) -> None:
    if scope is None:
        welcome.render(startup)
        return
    scope_bar.draw(scope, startup)
    if _is_unknown(scope):
        return
    if scope.snapshot.requests or page.title == PAGES["data"]:
        page.run()
    else:
        blocks.heading(page.title, scope.statement)
        wider = address.link(range="all", since="", until="", caller="", route="")
        advice = ["Nothing was checked. ", tag("a", "Show all the data", href=wider)]
        blocks.banner("not_checked", "There are no requests in this scope", advice)


def _is_unknown(scope: Scope) -> bool:
    """Says so, in place of figures that would pass for an all-clear."""
    for kind, name in (("caller", scope.caller), ("route", scope.route)):
        if name == scope_bar.UNKNOWN:
            everyone = tag("a", f"Show all {kind}s", href=address.link(**{kind: ""}))
            reason = blocks.sentence(scope_bar.why_unknown(kind))
            blocks.banner("not_checked", f"No such {kind}", [reason, " ", everyone])
            return True
    return False


def _identity(folder: Path) -> str | None:
    return stores.whole(folder).identity if stores.exists(folder) else None


@st.fragment(run_every=REFRESH_S)
def _watch(folder: Path, shown: str | None) -> None:
    if _identity(folder) != shown:
        st.rerun()
