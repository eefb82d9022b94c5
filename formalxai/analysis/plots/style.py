"""What all plots share: colours, axes, and the user's text and numbers."""

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from formalxai.data.schema import printable

BLUE, ORANGE, GREY = "#2a6fb0", "#d9722b", "#8a8a8a"
DIVERGING = LinearSegmentedColormap.from_list("formalxai", [BLUE, "#c8c8c8", ORANGE])


def axes(ax: Axes | None, *, lines: float = 10) -> Axes:
    """The user's axes, or new ones that are tall enough for so many lines."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.5, 1.4 + 0.32 * lines), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object, most: int = 48) -> str:
    """The user's text as matplotlib must be given it, lest `$` start a formula."""
    shown = printable(str(text))
    return (shown if len(shown) <= most else f"{shown[: most // 2]}…{shown[1 - most // 2 :]}").replace("$", r"\$")


def short(number: float, sign: str = "") -> str:
    return (f"{number:{sign},.0f}" if abs(number) >= 1000 else f"{number:{sign}.4g}").replace("-", "−")
