"""What every page view shares: the navigation, the sidebar, and failures shown as advice."""

import logging
from pathlib import Path

import duckdb
import streamlit as st

from gateaudit.core.errors import GateauditError
from gateaudit.dashboard import context, stores, widgets
from gateaudit.dashboard.startup import Startup

REFRESH_S = 3
_PAGES = {
    "overview": "Overview",
    "callers": "Callers",
    "what_if": "What-if",
    "findings": "Findings",
    "warnings": "Warnings",
    "requests": "Requests",
    "data": "Data",
}
# Streamlit leaves a quarter of a laptop's screen empty above the page.
_STYLE = "<style>[data-testid=stMainBlockContainer] { padding: 4.2rem 2rem 2rem; }</style>"


def render() -> None:
    st.set_page_config("gateaudit", layout="wide", initial_sidebar_state=240)
    st.html(_STYLE)
    pages = {
        name: st.Page(
            Path("views") / f"{name}.py",
            title=title,
            url_path=name.replace("_", "-"),
            default=name == "overview",
        )
        for name, title in _PAGES.items()
    }
    page = st.navigation(list(pages.values()), position="top")
    st.sidebar.header("gateaudit", anchor=False)
    try:
        _show(page, pages)
    except GateauditError as error:
        st.error("This cannot be shown as it stands. The cause:")
        widgets.lines([str(error)])
    except duckdb.Error as error:
        logging.getLogger(__name__).error("a query failed: %s", type(error).__name__)
        stores.forget()
        st.error(
            "The store could not be read, perhaps because it was pruned just now. Reload the page."
        )


def _show(page: st.Page, pages: dict[str, st.Page]) -> None:
    startup = Startup.current()
    chosen = st.session_state["context"] = context.choose(startup)
    if (wanted := st.session_state.pop("next_page", None)) and pages[wanted].title != page.title:
        st.switch_page(pages[wanted])
    if not startup.demo:
        _watch(Path(startup.store), _identity(Path(startup.store)))
    if chosen is None:
        from gateaudit.dashboard import welcome

        welcome.render(startup)
    elif chosen.snapshot.requests or page.title == _PAGES["data"]:
        page.run()
    else:
        st.info(
            "There are no requests in this time range. "
            "Widen it in the sidebar, or see the Data page."
        )


def _identity(folder: Path) -> str | None:
    return stores.snapshot_of(folder).identity if stores.exists(folder) else None


@st.fragment(run_every=REFRESH_S)
def _watch(folder: Path, shown: str | None) -> None:
    if _identity(folder) != shown:
        st.rerun()
