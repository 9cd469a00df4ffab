"""Writes the output files that all benchmarks share."""

from pathlib import Path

import pandas as pd

from experiments.reporting import tables
from wfb_jax.files import write_text


def write_benchmark_report(
    workdir: Path, *, title: str, description: str, results: pd.DataFrame, table: pd.DataFrame
) -> None:
    """Writes `results` to results.csv, and the summary `table` as Markdown, LaTeX and to stdout."""
    body = f"{description}\n\n{tables.format_markdown(table)}\n"
    write_text(workdir / "results.csv", results.to_csv(index=False))
    write_text(workdir / "tables" / "results.tex", tables.format_latex(table, comment=description))
    write_text(workdir / "report.md", f"# {title}\n\n{body}")
    print(f"{body}\nReport: {workdir / 'report.md'}")
