"""A page as its viewer reads it, without a browser."""

import json
import sys
from unittest import mock
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

from streamlit.testing.v1 import AppTest

from gateaudit.dashboard import shell
from tests.helpers import ROOT, cli, write

PAGES = list(shell.PAGES)


def text_of(element):
    return " ".join(" ".join(element.itertext()).split())


def number(text):
    return int(text.replace(",", ""))


def stored(log, policy="", *arguments):
    """A screen on a new store."""
    own = ["--policy", str(write("policy.yaml", policy))] if policy else []
    result = cli("ingest", write("access.log", log), *own)
    assert result.code != 2, result.err
    return Screen(*own, *arguments)


class Screen:
    def __init__(self, *arguments):
        self._arguments = ["app.py", *map(str, arguments)]
        self.app = AppTest.from_file(ROOT / "dashboard" / "app.py", default_timeout=90)

    def open(self, page, **choices):
        if page == "what-if" and not hasattr(self, "html"):
            # Until its first run, AppTest takes a file's name for its page's path.
            self.open("requests", **choices)
        self.app.query_params.clear()
        self.app.query_params.update(choices)
        self.app.switch_page(f"views/{page.replace('-', '_')}.py")
        self._page = page
        return self.run()

    def run(self):
        with mock.patch.object(sys, "argv", self._arguments):
            self.app.run()
        assert not self.app.exception, [(e.message, e.stack_trace) for e in self.app.exception]
        bodies = (each.proto.body for each in self.app.get("html"))
        self.html = "".join(each for each in bodies if each.startswith('<div class="ga"'))
        self._root = ElementTree.fromstring(f"<page>{self.html}</page>")
        assert "could not be read</strong>" not in self.html
        return self

    def follow(self, text, within="."):
        links = self._root.find(within).iter("a")
        url = urlsplit(next(e for e in links if text_of(e).startswith(text)).get("href"))
        page = {"": self._page, "./": "overview"}.get(url.path, url.path)
        return self.open(page, **dict(parse_qsl(url.query)))

    def field(self, label):
        kinds = ("selectbox", "number_input", "text_input", "text_area", "toggle", "button")
        fields = (each for kind in kinds for each in getattr(self.app, kind))
        return next(each for each in fields if label in (each.label, each.key))

    def set(self, label, value):
        self.field(label).set_value(value)
        return self.run()

    def click(self, label):
        self.field(label).click()
        return self.run()

    @property
    def choices(self):
        return dict(self.app.query_params)

    @property
    def text(self):
        return text_of(self._root)

    def of_class(self, name):
        return [each for each in self._root.iter() if name in each.get("class", "").split()]

    @property
    def tiles(self):
        return {text_of(each[0]): text_of(each[1]) for each in self.of_class("tile")}

    @property
    def banners(self):
        """The tone and the text of each."""
        return [(each.get("class").split()[1], text_of(each)) for each in self.of_class("banner")]

    def table(self, name):
        found = self._root.find(f".//table[@data-name='{name}']")
        if found is None:
            return []
        headings = [text_of(each).rstrip(" ↑↓") for each in found.iter("th")]
        return [dict(zip(headings, map(text_of, row), strict=True)) for row in found.find("tbody")]

    def counts(self, name, key, column):
        return {row[key]: number(row[column]) for row in self.table(name)}

    def total(self, name):
        """As the line under the table gives it."""
        found = self._root.find(f".//div[@data-of='{name}']/span")
        return 0 if found is None else number(text_of(found).split()[-1])

    def traces(self, position=0):
        spec = json.loads(self.app.get("plotly_chart")[position].proto.spec)
        return {each.get("name"): each for each in spec["data"]}
