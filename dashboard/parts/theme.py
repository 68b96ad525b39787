"""The look and the browser's side of the pages."""

from functools import cache
from pathlib import Path
from urllib.parse import quote

import streamlit as st

from gateaudit.reports.palette import COLOURS

_FOLDER = Path(__file__).parent
MARK = _FOLDER / "mark.svg"


@cache
def _style() -> str:
    colours = "".join(f"--{name}: {each}; " for name, each in COLOURS.items())
    mark = f'--mark: url("data:image/svg+xml,{quote(MARK.read_text("utf-8"))}");'
    tones = "".join(f".ga .{name} {{ --tone: var(--{name}); }}\n" for name in COLOURS)
    return f":root {{ {colours}{mark} }}\n{tones}{(_FOLDER / 'style.css').read_text('utf-8')}"


def apply() -> None:
    st.html(f"<style>{_style()}</style>")
    script = (_FOLDER / "behaviour.js").read_text("utf-8")
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
