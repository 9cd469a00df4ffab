"""Formats tables and their cells as Markdown and LaTeX."""

import re

import numpy as np
import pandas as pd
from tabulate import LATEX_ESCAPE_RULES

MISSING_VALUE = "–"
# Replacements after tabulate's own escaping: characters that pdfLaTeX lacks in text mode, and
# those that it would parse as an argument of the preceding row terminator.
_LATEX_REPLACEMENTS = {
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "−": "$-$",
    "µ": r"$\mu$",
    "Δ": r"$\Delta$",
    "θ": r"$\theta$",
    "λ": r"$\lambda$",
    "ρ": r"$\rho$",
    "ω": r"$\omega$",
    "₀": "$_0$",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


def format_markdown(table: pd.DataFrame) -> str:
    """A GitHub table. Cells are not parsed as numbers, so formatted values keep their digits."""
    return table.to_markdown(index=False, tablefmt="github", disable_numparse=True)


def format_latex(table: pd.DataFrame, *, comment: str = "") -> str:
    """A booktabs `tabular` whose cells are escaped as text, after an optional `comment` line."""
    tabular = table.to_markdown(index=False, tablefmt="latex_booktabs", disable_numparse=True)
    escaped_comment = " ".join(comment.split()).translate(str.maketrans(LATEX_ESCAPE_RULES))
    header = f"% {escaped_comment}\n" if comment else ""
    return f"{header}{tabular.translate(str.maketrans(_LATEX_REPLACEMENTS))}\n"


def escape_markdown(text: str) -> str:
    """Escapes user-supplied `text`, such as a file name, so that Markdown renders it literally."""
    return re.sub(r"([\\`*\[\]<>|#$&!~]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def format_mean_sd(values: pd.Series) -> str:
    """The mean to four significant figures, and the standard deviation to as many decimals."""
    values = values.dropna()
    if values.empty:
        return MISSING_VALUE
    decimals = int(np.clip(3 - np.floor(np.log10(abs(values.mean()) or 1)), 0, 12))
    spread = f" ± {values.std():.{decimals}f}" if len(values) > 1 else ""
    return f"{values.mean():.{decimals}f}{spread}"


def format_count(values: pd.Series) -> str:
    """The mean as an integer with thousands separators."""
    return f"{values.mean():,.0f}" if values.fillna(0).any() else MISSING_VALUE
