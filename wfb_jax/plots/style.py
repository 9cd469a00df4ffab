"""Colours, fonts and saving, shared by all figures."""

import functools
import os
from pathlib import Path

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from wfb_jax.errors import check_choice
from wfb_jax.files import write_atomically
from wfb_jax.plots import STILL_SUFFIXES

# Paul Tol's "muted" scheme and two of Okabe and Ito's colours, all safe for colour-blind readers.
INDIGO, CYAN, TEAL, GREEN, OLIVE = "#332288", "#88CCEE", "#44AA99", "#117733", "#999933"
SAND, ROSE, WINE, PURPLE, GREY = "#DDCC77", "#CC6677", "#882255", "#AA4499", "#888888"
BLUE, ORANGE = "#0072B2", "#E69F00"


def create_figure(
    title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (7.5, 4.2)
) -> tuple[Figure, list[Axes]]:
    figure = Figure(size, layout="constrained")
    figure.suptitle(title, parse_math=False, wrap=True)  # `title` may contain a user's `$`
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw_legend(figure: Figure) -> None:
    """Draws one legend below all axes, with an entry for each distinct label."""
    handles = [handle for ax in figure.axes for handle in ax.get_legend_handles_labels()[0]]
    entries = {str(handle.get_label()): handle for handle in handles}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=7, frameon=False)


def save_figure(figure: Figure, path: str | os.PathLike | None) -> None:
    """Applies the font fallback, and writes `figure` to `path` unless that is None."""
    apply_font_fallback(figure)
    if path is not None:
        check_choice("plot format", Path(path).suffix.lower(), STILL_SUFFIXES)
        with write_atomically(Path(path).expanduser()) as temporary_path:
            figure.savefig(temporary_path, dpi=110)


def apply_font_fallback(figure: Figure) -> None:
    r"""Gives each label an installed font for every character that its own font lacks.

    A character that no installed font has is written as an escape sequence, such as `\u6771`.
    """
    for label in figure.findobj(Text):
        content = label.get_text()
        if content.isascii() and content.isprintable():
            continue
        font = font_manager.get_font(font_manager.findfont(label.get_fontproperties()))
        families = list(label.get_fontfamily())
        for character in sorted(set(content) - {"\n"}):
            if font.get_char_index(ord(character)):
                continue
            if character.isprintable() and (family := _find_font_family(character)):
                families.append(family)
            else:
                content = content.replace(character, ascii(character)[1:-1])
        label.set(text=content, fontfamily=list(dict.fromkeys(families)))


@functools.cache
def _find_font_family(character: str) -> str | None:
    for entry in font_manager.fontManager.ttflist:
        is_regular = entry.style == "normal" and entry.weight == 400
        # Matplotlib's "Last Resort" font maps every character to a placeholder glyph.
        if not is_regular or entry.name.startswith("Last Resort") or not Path(entry.fname).exists():
            continue
        if font_manager.get_font(entry.fname).get_char_index(ord(character)):
            return entry.name
    return None
