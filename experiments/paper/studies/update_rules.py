"""The standard, Laplacian-only and combined rules, with λ as an axis beside the seeds.

The paper prints the penalty as a sum, and its authors' code takes the mean. For a batch of 512
windows the sum is 524,288 times the mean. Both are trained, and the claims are judged on the sum.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.paper.evaluation import Outcome
from experiments.reporting.claims import Claim
from experiments.reporting.figures import (
    BASELINE_LINE_STYLES,
    Findings,
    create_titled_figure,
    format_title,
    set_log_scale,
)
from experiments.reporting.labels import get_style

RULES = {"laplacian": "Laplacian only", "combined": "Combined rule"}
WEIGHTS = {"1e-5": 1e-5, "1e-3": 1e-3, "1e-1": 1e-1, "1": 1.0}
# The paper's Figure 4, in percent above the standard rule's ADE.
PAPER_COMBINED = {"1e-5": -1.9, "1e-3": +45.8, "1e-1": +235.1, "1": +333.1}
PAPER_LAPLACIAN = (+1542.1, +1854.0)  # it gives only the range over the four weights


def format_variant_name(rule: str, reduction: str, weight: str) -> str:
    """Such as combined_sum_1e-5. The mean is the layer's default, and has no infix."""
    return f"{rule}_{weight}" if reduction == "mean" else f"{rule}_{reduction}_{weight}"


def plot_error_curves(outcome: Outcome) -> Figure:
    """Figure 4: test ADE against λ, for each rule and reduction."""
    ade = outcome.results.groupby("variant")["ade"].agg(["mean", "std"])
    title = format_title(outcome, "Figure 4. Update rules, mean ± sd over seeds")
    figure, axes = create_titled_figure(title, columns=len(RULES), size=(9.0, 4.8))
    for ax, (rule, heading) in zip(axes, RULES.items(), strict=True):
        for reduction, marker in (("sum", "o"), ("mean", "s")):
            points = ade.reindex(
                [format_variant_name(rule, reduction, weight) for weight in WEIGHTS]
            )
            label, colour = get_style(reduction)
            ax.errorbar(
                list(WEIGHTS.values()),
                points["mean"],
                points["std"].fillna(0),
                marker=marker,
                color=colour,
                label=label,
                capsize=3,
            )
        if "standard" in ade.index:
            _draw_paper_results(ax, rule, standard=ade["mean"]["standard"])
        for name, line_style in {"standard": "-", **BASELINE_LINE_STYLES}.items():
            if name in ade.index:
                label, colour = get_style(name)
                ax.axhline(ade["mean"][name], color=colour, linestyle=line_style, label=label, lw=1)
        # Fixed limits: when every λ is left out or has failed, no point would set them.
        ax.set_xlim(min(WEIGHTS.values()) / 2, max(WEIGHTS.values()) * 2)
        ax.set(title=heading, xscale="log", xlabel="Weight of the correction, λ")
        ax.set_ylabel(f"Test ADE ({outcome.dataset.units})")
        set_log_scale(ax)
    legend = axes[-1].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_paper_results(ax: Axes, rule: str, *, standard: float) -> None:
    """The paper's data is not ours, so its changes are drawn from our standard rule's ADE."""
    weights, (label, colour) = list(WEIGHTS.values()), get_style("paper")
    if rule == "combined":
        ade = standard * (1 + np.array(list(PAPER_COMBINED.values())) / 100)
        ax.plot(weights, ade, "D", color=colour, markersize=9, alpha=0.5, label=label)
    else:
        low, high = standard * (1 + np.array(PAPER_LAPLACIAN) / 100)
        ax.fill_between(weights, low, high, color=colour, alpha=0.3, linewidth=0)


def analyze_outcome(outcome: Outcome) -> Findings:
    return Findings(figures={"figure4_update_rules": plot_error_curves(outcome)})


CLAIMS = [
    Claim(
        format_variant_name(rule, "sum", weight),
        against="standard",
        percent=PAPER_COMBINED[weight] if rule == "combined" else min(PAPER_LAPLACIAN),
        at_least=rule == "laplacian",
        source="Fig. 4",
    )
    for rule in ("combined", "laplacian")
    for weight in WEIGHTS
]
