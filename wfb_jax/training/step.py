"""One epoch of one run, as a pure function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from wfb_jax.training.batches import PADDING_INDEX
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.task import Hyperparams, Params, Task


class TrainState(NamedTuple):
    """The device-resident state of one run.

    Early stopping is part of this state, so the host can dispatch an epoch before it has read the
    result of the previous one. Once `is_active` is false, the `best_*` fields no longer change.
    """

    params: Params
    optimizer_state: Any  # typed PRNG keys are stored as their key data
    best_params: Params
    best_error: Any
    best_epoch: Any
    is_active: Any


class EpochInputs(NamedTuple):
    """The traced inputs of one run for one epoch."""

    seed: Any
    epoch: Any  # starts at 1
    max_epochs: Any
    early_stopping_patience: Any
    hyperparams: Hyperparams
    learning_rate: Any
    batches: Any  # [steps, batch] example indices
    progress: Any  # [steps] the completed fraction of `max_epochs` at each step


class TaskData(NamedTuple):
    """The inputs that all runs share in every epoch."""

    training: Any
    validation: Any
    validation_batches: Any  # [batches, batch] example indices, from `build_padded_batches`


def init_train_state(
    task: Task, optimizer: Optimizer, seed: Any, hyperparams: Hyperparams, data: Any
) -> TrainState:
    params = task.init_params(jax.random.key(seed), hyperparams, data)
    return TrainState(
        params=params,
        optimizer_state=_unwrap_keys(optimizer.build_transformation(0.0).init(params)),
        best_params=params,
        best_error=jnp.float32(jnp.inf),
        best_epoch=jnp.int32(0),
        is_active=jnp.bool_(True),
    )


def train_epoch(
    task: Task, optimizer: Optimizer, state: TrainState, inputs: EpochInputs, data: TaskData
) -> tuple[TrainState, dict[str, Array]]:
    """Trains, validates and applies early stopping. The metrics include the new `is_active`."""

    def train_step(carry: tuple, step_inputs: tuple) -> tuple[tuple, Array]:
        (params, optimizer_state), (batch, learning_rate, key) = carry, step_inputs
        loss, gradients = jax.value_and_grad(task.compute_loss)(
            params, inputs.hyperparams, data.training, batch, key
        )
        # For a complex parameter, JAX returns the conjugate of the direction of steepest ascent.
        gradients = jax.tree.map(jnp.conj, gradients)
        # In the layout that clipping uses, so that XLA computes the norm once.
        norm = optax.tree.norm(ravel_pytree(gradients)[0])
        transformation = optimizer.build_transformation(learning_rate)
        updates, optimizer_state = transformation.update(gradients, optimizer_state, params)
        return (optax.apply_updates(params, updates), optimizer_state), jnp.stack([loss, norm])

    epoch_key = jax.random.fold_in(jax.random.key(inputs.seed), inputs.epoch)
    keys = jax.random.split(epoch_key, len(inputs.batches))
    learning_rates = inputs.learning_rate * optimizer.compute_rate_factors(inputs.progress)
    template = jax.eval_shape(optimizer.build_transformation(0.0).init, state.params)
    (params, optimizer_state), step_metrics = jax.lax.scan(
        train_step,
        (state.params, _wrap_keys(state.optimizer_state, template)),
        (inputs.batches, learning_rates, keys),
    )
    loss, gradient_norm = step_metrics.mean(axis=0)
    metrics = {"loss": loss, "grad_norm": gradient_norm}
    metrics |= _compute_validation_metrics(task, params, inputs.hyperparams, data)
    state = state._replace(params=params, optimizer_state=_unwrap_keys(optimizer_state))
    state = _apply_early_stopping(state, inputs, metrics)
    return state, metrics | {"is_active": state.is_active}


def _compute_validation_metrics(
    task: Task, params: Params, hyperparams: Hyperparams, data: TaskData
) -> dict[str, Array]:
    def compute_batch_metrics(batch: Array) -> dict[str, Array]:
        return task.compute_metrics(params, hyperparams, data.validation, batch)

    is_example = data.validation_batches != PADDING_INDEX
    batch_metrics = jax.lax.map(compute_batch_metrics, data.validation_batches)
    return {
        name: jnp.mean(values, where=is_example if values.ndim == 2 else None).astype(jnp.float32)
        for name, values in batch_metrics.items()
    }


def _apply_early_stopping(
    state: TrainState, inputs: EpochInputs, metrics: dict[str, Array]
) -> TrainState:
    error = metrics["val_error"]
    best_params, best_error, best_epoch = optax.tree.where(
        state.is_active & (error < state.best_error),
        (state.params, error, inputs.epoch),
        (state.best_params, state.best_error, state.best_epoch),
    )
    is_active = (
        state.is_active
        & jnp.isfinite(metrics["loss"])
        & jnp.isfinite(error)
        & (inputs.epoch < inputs.max_epochs)
        & (inputs.epoch - best_epoch < inputs.early_stopping_patience)
    )
    return state._replace(
        best_params=best_params, best_error=best_error, best_epoch=best_epoch, is_active=is_active
    )


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _unwrap_keys(tree: Any) -> Any:
    """Replaces typed PRNG keys, which NumPy cannot hold, with their key data."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(jnp.asarray(x)) else x, tree)


def _wrap_keys(tree: Any, template: Any) -> Any:
    """Reverses `_unwrap_keys`. `template` has the original dtypes."""
    return jax.tree.map(
        lambda x, t: jax.random.wrap_key_data(x) if _is_key(t) else x, tree, template
    )
