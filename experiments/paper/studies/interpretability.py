"""What the combined rule's wave parameters learn, and how much its forecasts depend on Δt."""

import pandas as pd
from matplotlib.figure import Figure

from experiments.interpret import WaveCheckpoint, has_wave_block, tabulate_wave_parameters
from experiments.paper.evaluation import Outcome
from experiments.reporting.figures import Findings, create_titled_figure, draw_bars, format_title
from experiments.reporting.labels import get_style
from wfb_jax.plots.style import CYAN, INDIGO, WINE

_COLOUR = get_style("combined")[1]
_AXIS_LABELS = {
    "A": "Amplitude A = A_x·A_t",
    "k": "Wavenumber k (rad per unit of z)",
    "ω": "Frequency ω (rad per sd of Δt)",
    "θ": "Phase θ = θ_x + θ_t (rad)",
}
_PAPER_PARAMETERS = {
    "A": "0.0010 ± 0.0024",
    "k": "-1.5739 ± 0.2138",
    "ω": "-1.0196 ± 0.2445",
    "θ": "0.0203 ± 0.3602",
}
_PAPER_RHO = {"A": -0.322, "k": -0.283, "ω": -0.297, "θ": 0.300}
_PAPER_LARGEST_RHO_WITH_DT = 0.197
_PAPER_OMEGA = {"slow": 0.639, "fast": 0.678}


def plot_distributions(trained: pd.DataFrame, initial: pd.DataFrame, title: str) -> Figure:
    """A histogram of each wave parameter over channels, before and after training."""
    figure, axes = create_titled_figure(title, rows=2, columns=2, size=(8, 5.5))
    for ax, (name, label) in zip(axes, _AXIS_LABELS.items(), strict=True):
        ax.hist(trained[name].to_numpy(float), bins=24, color=_COLOUR, label="Trained")
        if initial[name].nunique() == 1:
            ax.axvline(initial[name].iloc[0], color=INDIGO, label="Initial")
        else:
            ax.hist(initial[name], bins=24, histtype="step", color=INDIGO, label="Initial")
        ax.set(xlabel=label, ylabel="Channels")
        ax.locator_params(axis="x", nbins=5)
        ax.locator_params(axis="y", nbins=6, integer=True)
    axes[0].legend(frameon=False)
    return figure


def plot_correlations(rho: pd.DataFrame, title: str) -> Figure:
    figure, (ax,) = create_titled_figure(title)
    image = ax.imshow(rho, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    for i, (_, row) in enumerate(rho.iterrows()):
        for j, value in enumerate(row):
            colour = "white" if abs(value) > 0.6 else "black"
            ax.text(j, i, f"{value:.2f}", ha="center", va="center", color=colour)
    ax.set_xticks(range(rho.shape[1]), rho.columns, rotation=25, ha="right")
    ax.set_yticks(range(len(rho)), rho.index)
    ax.set(xlabel="Descriptor of the window", ylabel="Activation-weighted parameter")
    figure.colorbar(image, label="Spearman ρ")
    return figure


def plot_omega_by_speed(omega: dict[str, pd.Series], title: str) -> Figure:
    figure, (ax,) = create_titled_figure(title)
    values = [series.to_numpy(float) for series in omega.values()]
    ax.hist(values, 40, histtype="step", linewidth=2, color=[CYAN, WINE], label=list(omega))
    ax.set(xlabel="Activation-weighted |ω| (rad per sd of Δt)", ylabel="Test windows")
    ax.legend(title="Third of windows", frameon=False)
    return figure


def plot_interventions(ade: pd.DataFrame, outcome: Outcome) -> Figure:
    dataset = outcome.dataset
    figure, (ax,) = create_titled_figure(
        format_title(outcome, "Figure 6. Δt changed at inference only")
    )
    change = ade.mean() / ade["real"].mean() - 1
    labels = [f"{name} ({change[name]:+.1%})" for name in ade]
    draw_bars(ax, ade, labels=labels, colours=[_COLOUR] * len(labels))
    label, colour = get_style("constant_velocity")
    baseline = dataset.baselines["constant_velocity"]["ade"]
    ax.axvline(baseline, color=colour, linestyle="--", label=label)
    ax.set(xlabel=f"Test ADE ({dataset.units}), mean ± sd over seeds", ylabel="Intervals")
    figure.legend(loc="outside lower center", frameon=False)
    return figure


def tabulate_descriptive_claims(
    parameters: pd.DataFrame, rho: pd.DataFrame, omega: dict[str, pd.Series]
) -> pd.DataFrame:
    rows = []
    for name, paper in _PAPER_PARAMETERS.items():
        ours = f"{parameters[name].mean():.4f} ± {parameters[name].std():.4f}"
        rows.append((f"{name}, mean ± sd", paper, ours))
    figures = [
        *((f"ρ of {q} with mean speed", r, rho["mean speed"][q]) for q, r in _PAPER_RHO.items()),
        (
            "Largest size of ρ with Δt",
            _PAPER_LARGEST_RHO_WITH_DT,
            rho.filter(like="Δt").abs().max(axis=None),
        ),
        *((f"Weighted size of ω, {k}", size, omega[k].mean()) for k, size in _PAPER_OMEGA.items()),
    ]
    rows += [(quantity, f"{paper:.3f}", f"{ours:.3f}") for quantity, paper, ours in figures]
    return pd.DataFrame(rows, columns=["Quantity", "Paper", "Ours"])


def analyze_outcome(outcome: Outcome) -> Findings:
    """Analyses the first variant: the interventions on every seed, and the rest on the first."""
    runs = next(iter(outcome.models.values()))
    models = {
        model.seed: WaveCheckpoint(model, runs.dataset)
        for model in runs.get_trained_models()
        if has_wave_block(model.params)
    }
    if not models:
        return Findings()
    ade = pd.DataFrame({seed: model.interventions() for seed, model in models.items()}).T
    seed, first = next(iter(models.items()))
    parameters, rho, omega = first.parameters(), first.correlations(), first.omega_by_speed()
    initial = tabulate_wave_parameters(first.model.initial_params["block"])

    def format_seed_title(subject: str) -> str:
        return format_title(outcome, f"{subject}, seed {seed}")

    caption = f"Descriptive claims, without a verdict (seed {seed})."
    return Findings(
        figures={
            "figure5_parameters": plot_distributions(
                parameters, initial, format_seed_title("Figure 5. Wave parameters")
            ),
            "correlations": plot_correlations(rho, format_seed_title("Wave parameters and motion")),
            "slow_and_fast": plot_omega_by_speed(omega, format_seed_title("Frequency and speed")),
            "figure6_interventions": plot_interventions(ade, outcome),
        },
        tables={"wave_parameters": (caption, tabulate_descriptive_claims(parameters, rho, omega))},
        ade=ade.add_suffix(" Δt"),
    )
