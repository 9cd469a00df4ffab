# %% [markdown]
# # Wave parameters from a workdir
#
# Open this file as a notebook with Jupytext. Set `WFB_WORKDIR` to a finished workdir; without it,
# a small model is trained on simulated data first. `WFB_VARIANT` selects a variant, and defaults
# to the first WFB model that was trained on real intervals.

# %%
import os
import tempfile
from pathlib import Path

import pandas as pd

from experiments.interpret import WaveCheckpoint, find_wave_runs, tabulate_wave_parameters
from experiments.paper.studies.interpretability import plot_correlations, plot_distributions
from experiments.trained_model import TrainedModel
from experiments.workdir import read_json
from wfb_jax.cli.main import main

workdir = os.environ.get("WFB_WORKDIR")
if workdir is None:
    workdir = tempfile.mkdtemp()
    flags = ["--config.only=wfb_real", "--config.num_seeds=2", "--config.train.max_epochs=3"]
    main(["run", "position_only", f"--workdir={workdir}", "--config.model.depth=0", *flags])

variant, run_directories = find_wave_runs(workdir, os.environ.get("WFB_VARIANT"))
models = [TrainedModel.load(directory) for directory in run_directories]
data_name = read_json(Path(workdir).expanduser() / "data.json")["name"]
title = f"{variant} on {data_name}, {len(models)} seeds"
print(title)

# %% [markdown]
# The amplitude A, the wavenumber k, the frequency ω and the phase θ of every channel of every
# seed, before and after training. With the paper's initialisation all channels start from the
# same values, so the whole spread was learned.

# %%
initial = pd.concat(
    {model.seed: tabulate_wave_parameters(model.initial_params) for model in models}
)
trained = pd.concat({model.seed: tabulate_wave_parameters(model.params) for model in models})
pd.concat({"initial": initial.describe(), "trained": trained.describe()}, axis=1)

# %%
# %matplotlib inline
plot_distributions(trained, initial, title)

# %% [markdown]
# The same by seed, which shows whether the seeds agree:

# %%
trained.groupby(level=0).agg(["mean", "std"]).rename_axis("seed")

# %% [markdown]
# The remaining cells need the dataset, and use the first seed.
# Weighting the channels by their activity gives one value of each parameter per test window,
# which can be ranked against that window's motion.

# %%
checkpoint = WaveCheckpoint.load(run_directories[0])
plot_correlations(checkpoint.correlations(), f"{variant} on {data_name}, seed {models[0].seed}")

# %% [markdown]
# Test ADE when Δt is changed at inference only:

# %%
checkpoint.interventions()
