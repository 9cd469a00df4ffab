"""The claims and figures of each study, by `config.study`. The variants are in the configs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from experiments.paper.evaluation import Outcome
from experiments.paper.studies import decoder, interpretability, update_rules
from experiments.reporting.claims import Claim
from experiments.reporting.figures import Findings, plot_errors


class Study(NamedTuple):
    """`analyze_outcome` must accept any variants: a config may add some, and runs may fail."""

    title: str
    analyze_outcome: Callable[[Outcome], Findings]
    claims: Sequence[Claim] = ()


def _analyze_errors(file_name: str, title: str, outcome: Outcome) -> Findings:
    return Findings(figures={file_name: plot_errors(outcome, title)})


def _analyze_position_only(outcome: Outcome) -> Findings:
    figures = {"figure2_position_only": plot_errors(outcome, "Figure 2. Position only")}
    four_names = "ffn", "ffn_matched_dt", "wfb_real", "wfb_shuffled"
    if names := [name for name in four_names if name in outcome.models]:
        figure = plot_errors(outcome, "Figure 3. Four models", names=names, metrics=["ade"])
        figures["figure3_four_models"] = figure
    return Findings(figures=figures)


def _analyze_memory(outcome: Outcome) -> Findings:
    features = {name: m.variant.values["data.features"] for name, m in outcome.models.items()}
    figures = {}
    for feature_set, title in (("motion", "motion features"), ("position", "position only")):
        if names := [name for name in features if features[name] == feature_set]:
            figure = plot_errors(outcome, f"The wave memory, {title}", names=names)
            figures[f"memory_{feature_set}"] = figure
    return Findings(figures=figures)


def _create_plain_study(name: str, title: str) -> Study:
    return Study(title, partial(_analyze_errors, name, title))


STUDIES = {
    "position_only": Study(
        "Position only",
        _analyze_position_only,
        claims=[
            Claim("wfb_real", against="ffn", percent=-10.4, source="Fig. 2"),
            Claim("wfb_real", against="ffn_matched", percent=-3.3, source="Fig. 2"),
            Claim("wfb_real", against="ffn_matched_dt", percent=-2.1, source="Fig. 3"),
            Claim("wfb_shuffled", against="wfb_real", percent=-3.1, source="Fig. 3"),
            Claim("wfb_constant", against="wfb_real", percent=+5.0, source="Fig. 2"),
        ],
    ),
    "motion_features": Study(
        "Motion features",
        partial(_analyze_errors, "figure1_motion_features", "Figure 1. Motion features"),
        claims=[
            Claim("wfb_real", against="ffn", percent=-20.4, source="Fig. 1"),
            Claim("wfb_shuffled", against="ffn", percent=-21.7, source="Fig. 1"),
            Claim("wfb_constant", against="ffn", percent=-12.2, source="Fig. 1"),
        ],
    ),
    "decoder": Study(
        "Decoder",
        decoder.analyze_outcome,
        claims=[
            Claim("wfb_linear", against="ffn", percent=-25.7, source="Fig. 7"),
            Claim("wfb_linear", against="wfb_mlp", percent=-19.2, source="Fig. 7"),
        ],
    ),
    "update_rules": Study("Update rules", update_rules.analyze_outcome, update_rules.CLAIMS),
    "interpretability": Study(
        "Interpretability",
        interpretability.analyze_outcome,
        claims=[
            Claim("constant Δt", against="real Δt", percent=+7.2, source="Fig. 6"),
            Claim("reversed Δt", against="real Δt", percent=+8.8, source="Fig. 6"),
            Claim("×0.5 Δt", against="real Δt", percent=+2.0, source="Fig. 6"),
            Claim("×2 Δt", against="real Δt", percent=+30.9, source="Fig. 6"),
        ],
    ),
    "controls": Study(
        "Controls",
        partial(_analyze_errors, "controls", "Controls of matched size, position only"),
        claims=[
            Claim("gru_dt", against="wfb_real", percent=-17.6, source="later work"),
            Claim("sine_matched", against="wfb_real", percent=-14.9, source="later work"),
            Claim("time2vec", against="wfb_real", percent=+19.3, source="later work"),
        ],
    ),
    "memory": Study("The wave memory", _analyze_memory),
    "ablations": _create_plain_study("ablations", "Ablations of the wave layer"),
    "quickstart": _create_plain_study("quickstart", "The paper's recipe and the wave memory"),
}


def get_study(name: str) -> Study:
    """Returns the study registered as `name`, or one without claims for a user's config."""
    return STUDIES.get(name) or _create_plain_study(name, title=name)
