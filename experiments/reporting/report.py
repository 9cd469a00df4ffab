"""Writes a study's results.csv, report.md, LaTeX tables and figures, and prints its tables."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from experiments.paper.evaluation import Outcome
from experiments.paper.settings import sanitize_file_name
from experiments.paper.studies import get_study
from experiments.reporting import claims, tables
from experiments.reporting.figures import Findings, plot_learning_curves
from wfb_jax.cli.terminal import print_message
from wfb_jax.files import write_text
from wfb_jax.plots.style import save_figure


def write_report(workdir: Path, outcomes: list[Outcome]) -> None:
    # The measurements come first, so that an error in a figure cannot lose them.
    results = pd.concat([outcome.results.assign(study=outcome.name) for outcome in outcomes])
    write_text(workdir / "results.csv", results.to_csv(index=False))
    sweeps = pd.concat([outcome.sweep_results.assign(study=outcome.name) for outcome in outcomes])
    if len(sweeps):
        write_text(workdir / "sweep.csv", sweeps.to_csv(index=False))
    else:
        (workdir / "sweep.csv").unlink(missing_ok=True)

    findings = [get_study(outcome.name).analyze_outcome(outcome) for outcome in outcomes]
    paragraphs = [*_format_heading(outcomes[0]), *_write_verdicts(workdir, outcomes, findings)]
    for outcome, study_findings in zip(outcomes, findings, strict=True):
        paragraphs += _write_study_section(workdir, outcome, study_findings)
    write_text(workdir / "report.md", "\n\n".join(paragraphs) + "\n")
    print_message(
        f"\nReport: {workdir / 'report.md'}\nLaTeX tables: {workdir / 'tables'}\n"
        f"Figures: {workdir / 'figures'}"
    )


def _format_heading(outcome: Outcome) -> list[str]:
    dataset = outcome.dataset
    split_by = next(iter(outcome.models.values())).record.settings.data["split_by"]
    paragraphs = [
        f"# Wave Function Backpropagation on {tables.escape_markdown(dataset.dataset.label)}",
        f"Windows: {dataset.format_window_counts()}; split by {split_by}. Units: {dataset.units}.",
    ]
    if dataset.transform.origin is not None:
        paragraphs.append(
            "Like the paper's image fractions, the models learned these coordinates shifted into "
            f"the unit square, with {dataset.transform.unit:.4g} {dataset.units} counting as 1."
        )
    return paragraphs


def _write_verdicts(workdir: Path, outcomes: list[Outcome], findings: list[Findings]) -> list[str]:
    """The section on the claims whose two models have both run, if there are any."""
    tests = []
    for outcome, study_findings in zip(outcomes, findings, strict=True):
        ade = pd.concat([outcome.get_errors_by_seed("ade"), study_findings.ade], axis=1)
        for claim in get_study(outcome.name).claims:
            if claim.variant in ade and claim.against in ade:
                tests.append((outcome.name, claim, ade))
    if not tests:
        return []
    table = claims.tabulate_verdicts(tests)
    return ["## The paper's claims", *_write_table(workdir, "claims", claims.METHOD, table)]


def _write_study_section(workdir: Path, outcome: Outcome, findings: Findings) -> list[str]:
    """Writes the study's LaTeX tables and figures, prints its errors, and returns its Markdown."""
    study, dataset, name = get_study(outcome.name), outcome.dataset, outcome.name
    caption = f"{dataset.dataset.label}; errors in {dataset.units}, mean ± sd over seeds."
    errors, remarks = _tabulate_errors(outcome), _format_remarks(outcome)
    printed = [f"\n{study.title}: {caption}", tables.format_markdown(errors), *remarks]
    paragraphs = [f"## {tables.escape_markdown(study.title)}"]
    paragraphs += [*_write_table(workdir, name, caption, errors), *remarks]

    if len(outcome.sweep_results):
        caption = "The sweep. Only the point with the lowest mean validation ADE is tested."
        sweep = _tabulate_sweep(outcome.sweep_results)
        printed += [caption, tables.format_markdown(sweep)]
        paragraphs += _write_table(workdir, f"{name}_sweep", caption, sweep)
    if not study.claims and len(outcome.models) > 1:
        caption = "Test ADE against the first variant, paired by seed, without correction."
        paragraphs += _write_table(workdir, f"{name}_changes", caption, _tabulate_changes(outcome))
    for file_name, (caption, table) in findings.tables.items():
        paragraphs += _write_table(workdir, file_name, caption, table)
    print_message("\n\n".join(printed))

    curves = plot_learning_curves(outcome, f"{study.title}: each seed, and their median")
    figures = findings.figures | {f"{name}_learning_curves": curves}
    return paragraphs + [_write_figure(workdir, *item) for item in figures.items()]


def _write_table(workdir: Path, name: str, caption: str, table: pd.DataFrame) -> list[str]:
    """Writes tables/NAME.tex, and returns the caption and the table as Markdown."""
    path = workdir / "tables" / f"{sanitize_file_name(name)}.tex"
    write_text(path, tables.format_latex(table, comment=caption))
    return [tables.escape_markdown(caption), tables.format_markdown(table)]


def _write_figure(workdir: Path, name: str, figure: Figure) -> str:
    """Writes figures/NAME.png and figures/NAME.pdf, and returns the Markdown image."""
    name = sanitize_file_name(name)
    save_figure(figure, workdir / "figures" / f"{name}.png")
    figure.set_layout_engine("none")  # keeps the computed layout, which is half of a save's cost
    save_figure(figure, workdir / "figures" / f"{name}.pdf")
    return f"![{name}](figures/{name}.png)"


def _tabulate_errors(outcome: Outcome) -> pd.DataFrame:
    columns = {
        "Parameters": ("params", tables.format_count),
        "Validation ADE": ("val_ade", tables.format_mean_sd),
        "Test ADE": ("ade", tables.format_mean_sd),
        "Test FDE": ("fde", tables.format_mean_sd),
        "Test RMSE": ("rmse", tables.format_mean_sd),
        "Seeds": ("ade", lambda ade: str(ade.count())),
    }
    table = outcome.results.groupby("variant", sort=False).agg(**columns)
    table.loc[~table.index.isin(list(outcome.models)), "Seeds"] = tables.MISSING_VALUE
    for name, errors in outcome.dataset.validation_baselines.items():
        table.loc[name, "Validation ADE"] = tables.format_mean_sd(pd.Series([errors["ade"]]))
    return table.rename_axis("Variant").reset_index()


def _tabulate_sweep(sweep_results: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Validation ADE": ("val_ade", tables.format_mean_sd),
        "Seeds": ("val_ade", lambda ade: str(ade.count())),
        "Selected": ("selected", lambda selected: "yes" if selected.any() else ""),
    }
    table = sweep_results.groupby(["variant", "point"], sort=False).agg(**columns)
    return table.rename_axis(["Variant", "Point"]).reset_index()


def _tabulate_changes(outcome: Outcome) -> pd.DataFrame:
    ade, (reference, *names) = outcome.get_errors_by_seed("ade"), outcome.models
    changes = [claims.format_comparison(claims.compare_variants(ade, n, reference)) for n in names]
    return pd.DataFrame({"Variant": names, f"Against {reference} [95% interval]": changes})


def _format_remarks(outcome: Outcome) -> list[str]:
    ade = outcome.results.groupby("variant")["ade"].mean()
    worse_names = [
        name
        for name, model in outcome.models.items()
        if ade[name] > model.dataset.baselines["constant_velocity"]["ade"]
    ]
    remarks = [f"Worse than constant velocity: {', '.join(worse_names)}."] if worse_names else []
    remarks += [
        f"{name} uses {tables.escape_markdown(model.dataset.dataset.label)}, "
        f"with errors in {model.dataset.units}."
        for name, model in outcome.models.items()
        if model.dataset.dataset.label != outcome.dataset.dataset.label
    ]
    failed = outcome.results.query("status == 'failed'")
    if len(failed):
        runs = ", ".join(f"{row.variant} seed {row.seed}" for row in failed.itertuples())
        remarks.append(f"Failed (diverged) and left out: {runs}.")
    return remarks
