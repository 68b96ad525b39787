"""One meaning for each colour, everywhere.

The hues follow Okabe and Ito's set for colour-blind readers, and hold on light and dark.
"""

COLOURS = {
    "requests": "#2b83c6",
    "refused": "#c2489a",
    "delayed": "#8670d8",
    "error": "#d9480f",
    "warning": "#e69f00",
    "info": "#56b4e9",
    "pass": "#009e73",
    "not_checked": "#8a939d",
    "reference": "#8a939d",
}
"""`refused` is also that of use beyond a limit."""
