"""The three update rules across λ, with the penalty as a mean and as a sum (Figure 4).

python -m experiments.main --config=experiments/configs/update_rules.py
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_config("update_rules")
    config.data.features = "motion"
    config.use_sweep_seeds = True
    config.variants = {"standard": {}}
    for reduction, infix in (("mean", ""), ("sum", "_sum")):
        for rule in ("laplacian", "combined"):
            for lam in ("1e-5", "1e-3", "1e-1", "1"):
                config.variants[f"{rule}{infix}_{lam}"] = {
                    "model.rule": rule,
                    "model.reduction": reduction,
                    "model.lam": float(lam),
                }
    return config
