"""Trains the motion network and the route network, with one compiled program."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from wfb_jax.forecast.fitted.blend import MOTION_NETWORK, ROUTE_NETWORK
from wfb_jax.forecast.fitted.design import NetworkConfig
from wfb_jax.forecast.fitted.inputs import InputSpec
from wfb_jax.forecast.fitted.network import TrainedNetwork
from wfb_jax.forecast.fitting.task import ForecastTask
from wfb_jax.training.batches import ExampleSet
from wfb_jax.training.loop import train
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.runs import Run, TrainSettings


class Recipe(NamedTuple):
    """The training settings for one kind of scene."""

    steps_per_window: float
    max_motion_steps: float
    max_route_steps: float
    learning_rate: float
    dropout: float


STEP_COUNT_RANGE = (750, 10_000)  # of the default; a recipe may lower the maximum
# Augmentation and neighbours give an open scene more to learn from. A map of lanes is learned in
# few passes over the data, which dropout only slows, and leaves the motion network little weight.
OPEN_SCENE_RECIPE = Recipe(1 / 4, math.inf, math.inf, learning_rate=3e-3, dropout=0.1)
LANE_RECIPE = Recipe(1 / 16, 1000, 4000, learning_rate=5e-3, dropout=0.0)
BATCH_SIZE, STEPS_PER_EPOCH = 256, 250
WEIGHT_DECAY = 0.05
EARLY_STOPPING_FRACTION = 0.5  # of the epochs, without a lower validation error


def train_networks(
    spec: InputSpec,
    training: ExampleSet,
    validation: ExampleSet,
    *,
    mode_count: int,
    seed: int,
    progress: bool,
) -> dict[str, TrainedNetwork]:
    """Returns each network with the weights of its best run and epoch on `validation`."""
    design, scales = spec.design, spec.scales
    has_lanes = design.place and spec.scene_map.is_geographic
    recipe = LANE_RECIPE if has_lanes else OPEN_SCENE_RECIPE
    dropout = recipe.dropout if design.dropout is None else design.dropout
    # Without `steps`, so that fits of different lengths share one compiled program.
    resolved_design = dataclasses.replace(design, steps=None, dropout=dropout)
    config = NetworkConfig(resolved_design, mode_count, has_lanes)
    hyperparams = {"velocity_span": scales.velocity_span, "interval": scales.interval / scales.time}

    def create_run(*, uses_position: bool, uses_encoding: bool) -> Run:
        flags = {"uses_position": uses_position, "uses_encoding": uses_encoding}
        return Run(
            seed=2 * seed + uses_position,
            learning_rate=recipe.learning_rate,
            hyperparams=hyperparams | flags,
        )

    runs = {MOTION_NETWORK: [create_run(uses_position=False, uses_encoding=False)]}
    if design.place:
        runs[ROUTE_NETWORK] = [create_run(uses_position=True, uses_encoding=True)]
    if not has_lanes and config.spatial_encoding != "raw":
        # Without fixed routes, short waves may only memorise the training tracks.
        runs[ROUTE_NETWORK].append(create_run(uses_position=True, uses_encoding=False))

    target_fraction = max(float(np.mean(validation.data.horizons[: validation.size] > 0)), 1e-9)
    max_steps = {MOTION_NETWORK: recipe.max_motion_steps, ROUTE_NETWORK: recipe.max_route_steps}
    default_steps = np.clip(round(training.size * recipe.steps_per_window), *STEP_COUNT_RANGE)
    step_counts = {name: design.steps or int(min(default_steps, max_steps[name])) for name in runs}
    for step_count in sorted(set(step_counts.values())):  # runs of equal length train in parallel
        train(
            ForecastTask(config),
            [run for name in runs if step_counts[name] == step_count for run in runs[name]],
            training=training,
            validation=validation,
            settings=_build_settings(step_count),
            progress_label="Fitting" if progress else None,
            error_scale=scales.length / target_fraction,
        )
    best_runs = {name: min(runs[name], key=lambda run: run.best_error) for name in runs}
    return {
        name: TrainedNetwork(config, run.best_params, run.hyperparams)
        for name, run in best_runs.items()
    }


def _build_settings(step_count: int) -> TrainSettings:
    epoch_count = -(-step_count // STEPS_PER_EPOCH)
    return TrainSettings(
        batch_size=BATCH_SIZE,
        max_epochs=epoch_count,
        early_stopping_patience=max(round(EARLY_STOPPING_FRACTION * epoch_count), 2),
        steps_per_epoch=STEPS_PER_EPOCH,
        optimizer=Optimizer(weight_decay=WEIGHT_DECAY, cosine_schedule=True),
    )
