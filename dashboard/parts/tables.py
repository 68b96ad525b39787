"""Tables whose cells are links. A long one says how long it is, and has pages and an export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import streamlit as st

from gateaudit.core.sql import Row
from gateaudit.dashboard import address, scope
from gateaudit.dashboard.parts import cells, controls
from gateaudit.dashboard.parts.markup import Content, Html, draw, tag
from gateaudit.reports import spreadsheet
from gateaudit.reports.data import csv_text
from gateaudit.reports.questions.listing import CostlyListing, Listing

_MOST_CSV_ROWS = 2_000_000
_OUTCOMES = ("served", "refused", "client_errors", "errors")
_UNSORTED = ("trend",)


@dataclass(frozen=True)
class Table:
    name: str
    """Names its choices in the URL, and its export."""
    columns: Mapping[str, str]
    """The heading of each. One that no row has a value for is left out."""
    links: Mapping[str, Callable[[Row], str | None]] = field(default_factory=dict)
    shown_as: Mapping[str, Callable[[Row], Content]] = field(default_factory=dict)
    selected: str | None = None
    """The `reference` of a row."""
    is_replayed: bool = False
    """Its refusals come from a replay, not from the log."""

    def draw(self, rows: Sequence[Row]) -> None:
        """All of a few rows."""
        draw(self._html(rows, self.columns))

    def page(
        self, listing: Listing | CostlyListing, most: int = 15, *, exports: bool = True
    ) -> None:
        total, asked = listing.total, address.get(self.name + address.PAGING)
        pages = max(-(-total // most), 1)
        page = min(max(int(asked[:12]), 1), pages) if asked.isdecimal() else 1
        order = address.get(f"{self.name}_by")
        by = order.removeprefix("-") if order.removeprefix("-") in self.columns else ""
        rows = listing.rows(most, (page - 1) * most, by, descending=order.startswith("-"))
        headings = {name: self._sorting(name, order, rows) for name in self.columns}
        draw(self._html(rows, headings))
        with st.container(key=f"foot-{self.name}", horizontal=True, vertical_alignment="center"):
            first = (page - 1) * most + 1
            count = (
                f"{first:,}–{first + len(rows) - 1:,} of {total:,}"
                if pages > 1
                else f"All {total:,}"
            )
            draw(
                tag(
                    "div.pager",
                    tag("span.soft", count),
                    self._pager(page, pages),
                    data_of=self.name,
                )
            )
            if exports:
                self._export(listing, total)

    def _sorting(self, name: str, order: str, rows: Sequence[Row]) -> Content:
        if name in _UNSORTED:
            return self.columns[name]
        first, second = (f"-{name}", name) if _is_numeric(name, rows) else (name, f"-{name}")
        arrow = {name: " ↑", f"-{name}": " ↓"}.get(order, "")
        href = address.link(**{f"{self.name}_by": second if order == first else first})
        return tag("a", self.columns[name] + arrow, href=href, data_stay="true")

    def _pager(self, page: int, pages: int) -> Content:
        steps = {"First": 1, "Previous": page - 1, "Next": page + 1, "Last": pages}
        signs = dict(zip(steps, "«‹›»", strict=True))
        return [
            tag(
                "a",
                signs[label],
                href=address.link(**{self.name + address.PAGING: str(to)})
                if to != page and 1 <= to <= pages
                else None,
                aria_label=f"{label} page",
                data_stay="true",
            )
            for label, to in steps.items()
            if pages > 1
        ]

    def _export(self, listing: Listing | CostlyListing, total: int) -> None:
        zone = scope.current().zone
        with st.popover("Export", type="tertiary", icon=":material/download:"):
            for label, ending, most, content in (
                (
                    "Spreadsheet (.xlsx)",
                    "xlsx",
                    spreadsheet.MOST_ROWS,
                    lambda: spreadsheet.to_xlsx(listing.everything(), zone),
                ),
                # The mark makes a spreadsheet read the file as UTF-8.
                (
                    "CSV",
                    "csv",
                    _MOST_CSV_ROWS,
                    lambda: "\ufeff" + "".join(csv_text(listing.everything())),
                ),
            ):
                limit = f", up to {most:,} rows: narrow the scope" * (total > most)
                file = f"{self.name}.{ending}"
                controls.download(
                    label + limit, file, content, disabled=total > most, width="stretch"
                )

    def _html(self, rows: Sequence[Row], headings: Mapping[str, Content]) -> Html:
        own = scope.current()
        # Without statuses, a count of refusals or errors would be a zero that means nothing.
        unknown = () if "status" in own.snapshot.columns or self.is_replayed else _OUTCOMES
        names = [name for name in self.columns if name not in unknown and _has_values(name, rows)]
        kinds = {name: f".of-{name}" + ".number" * _is_numeric(name, rows) for name in names}
        links = {**cells.LINKS, **self.links}

        def cell(name: str, row: Row) -> Html:
            show = self.shown_as.get(name)
            content = show(row) if show else cells.written(name, row, own.zone)
            if name in links and row[name] and (href := links[name](row)):
                content = tag("a", content, href=href)
            return tag(f"td{kinds[name]}", content)

        def line(row: Row) -> Html:
            is_selected = self.selected is not None and row["reference"] == self.selected
            return tag("tr.selected" if is_selected else "tr", (cell(each, row) for each in names))

        head = tag("thead", tag("tr", (tag(f"th{kinds[e]}", headings[e]) for e in names)))
        return tag(
            "div.scrolls", tag("table", head, tag("tbody", map(line, rows)), data_name=self.name)
        )


def _has_values(name: str, rows: Sequence[Row]) -> bool:
    """That a repeat could not be checked is worth saying."""
    return name == "repeated" or any(row[name] not in (None, "") for row in rows)


def _is_numeric(name: str, rows: Sequence[Row]) -> bool:
    return name not in ("status", "line") and any(type(e[name]) in (int, float) for e in rows)
