"""The paper's predictors and the controls, by `config.model.name`."""

import pkgutil

from experiments.paper.models.controls import GRU, SineFFN, Time2Vec
from experiments.paper.models.memory import Memory
from experiments.paper.models.paper import FFN, WFB, Predictor, TimedFFN
from wfb_jax.errors import WfbError

MODELS: dict[str, type[Predictor]] = {
    "ffn": FFN,
    "ffn_dt": TimedFFN,
    "wfb": WFB,
    "sine": SineFFN,
    "gru": GRU,
    "time2vec": Time2Vec,
    "memory": Memory,
}


def find_model_class(name: str) -> type[Predictor]:
    """The class that `name` refers to: a key of `MODELS`, or "package.module:Class"."""
    if name in MODELS:
        return MODELS[name]
    if ":" not in name:
        raise WfbError(
            f"Unknown model.name {name!r}. Choose from: {', '.join(MODELS)}, or name your own "
            "model as package.module:Class."
        )
    try:
        model_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise WfbError(
            f"Cannot import the model {name!r}: {error}. Its module must be installed, beside the "
            "config file, in the working directory or on PYTHONPATH."
        ) from error
    if not (isinstance(model_class, type) and issubclass(model_class, Predictor)):
        raise WfbError(f"The model {name!r} must subclass experiments.paper.models.Predictor.")
    return model_class
