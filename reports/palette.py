"""One meaning for each colour, everywhere.

The hues are from Okabe and Ito's set for colour-blind readers, and hold on light and dark.
"""

BLUE, SKY, GREEN, ORANGE, VERMILION, PURPLE, GREY = (
    "#2b83c6",
    "#56b4e9",
    "#009e73",
    "#e69f00",
    "#d55e00",
    "#cc79a7",
    "#8a939d",
)

COLOURS = {
    "requests": BLUE,
    "refused": ORANGE,
    "simulated": PURPLE,
    "error": VERMILION,
    "warning": ORANGE,
    "info": SKY,
    "pass": GREEN,
    "not_checked": GREY,
    "reference": GREY,
}
