"""The label and the colour of each model, the same in every figure."""

import zlib

from wfb_jax.plots import style as colours

_STYLES = {
    "constant_velocity": ("Constant velocity", "#000000"),
    "kalman": ("Kalman", colours.GREY),
    "ffn": ("FFN", colours.SAND),
    "ffn_dt": ("FFN + Δt", colours.OLIVE),
    "ffn_matched": ("Matched FFN", colours.ROSE),
    "ffn_matched_dt": ("Matched FFN + Δt", colours.WINE),
    "sine_matched": ("Matched sine FFN", colours.PURPLE),
    "wfb_real": ("WFB, real Δt", colours.INDIGO),
    "wfb_mlp": ("WFB, MLP head", colours.INDIGO),
    "wfb_shuffled": ("WFB, shuffled Δt", colours.CYAN),
    "wfb_constant": ("WFB, constant Δt", colours.TEAL),
    "wfb_linear": ("WFB, linear head", colours.BLUE),
    "memory": ("Wave memory", colours.ORANGE),
    "gru": ("GRU + Δt", colours.GREEN),
    "gru_dt": ("GRU + Δt", colours.GREEN),
    "time2vec": ("Time2Vec", "#BBBBBB"),
    "standard": ("Standard rule", colours.INDIGO),
    "combined": ("Combined rule", colours.ORANGE),
    "sum": ("Penalty as a sum", colours.ORANGE),
    "mean": ("Penalty as a mean", colours.TEAL),
    "paper": ("The paper's change from the standard rule", colours.WINE),
}
_FALLBACK_COLOURS = (colours.TEAL, colours.OLIVE, colours.ROSE, colours.PURPLE)


def get_style(name: str) -> tuple[str, str]:
    """The label and the colour. A name that is not listed is its own label."""
    if name in _STYLES:
        return _STYLES[name]
    # The `memory` config appends the feature set and the interval condition to a model's name.
    model = name.removesuffix("_shuffled").removesuffix("_motion").removesuffix("_position")
    if model in _STYLES:
        label, colour = _STYLES[model]
        return (f"{label}, shuffled Δt" if name.endswith("_shuffled") else label), colour
    return escape_math(name), _FALLBACK_COLOURS[zlib.crc32(name.encode()) % len(_FALLBACK_COLOURS)]


def escape_math(text: str) -> str:
    """Escapes `text` so that Matplotlib never parses it as mathematics."""
    return text.replace("$", r"\$")
