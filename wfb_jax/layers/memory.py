"""The methods of `WaveMemory`, shared by the linen and NNX modules."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from wfb_jax.core import memory
from wfb_jax.core.arguments import ArrayInput, convert_inputs, convert_intervals, convert_to_float
from wfb_jax.core.arrays import Mask, apply_mask, cast_arrays, get_compute_dtype, is_x64_enabled
from wfb_jax.core.memory import MemoryParams, MemoryState
from wfb_jax.core.rules import UpdateRule, attach_update_rule, forbid_corrected_gradient
from wfb_jax.errors import WfbError
from wfb_jax.kernels import memory as kernels
from wfb_jax.layers.initializers import init_memory_params
from wfb_jax.layers.memory_inputs import (
    SequenceInputs,
    check_default_time_scale,
    convert_sequence,
    drop_unused_intervals,
    validate_intervals,
)

DEFAULT_DECAY_RANGE = (0.02, 2.0)
DEFAULT_MAX_OMEGA = 0.3
_STANDARD_RULE = UpdateRule("standard", 0.0, "mean")


class WaveMemoryMixin:
    """A subclass provides the attributes that `wfb.WaveMemory` documents, and `_get_params`.

    With `per_channel`, states and outputs have an axis for the D inputs before their last axis.
    """

    features: int
    rule: str
    lam: ScalarLike
    reduction: str
    time_scale: ScalarLike | None
    decay_range: tuple[float, float]
    max_omega: float
    per_channel: bool
    dtype: DTypeLike | None
    param_dtype: DTypeLike

    def _get_params(self, input_count: int | None = None) -> MemoryParams:
        """Returns the parameters. A linen module creates them if `input_count` is given."""
        raise NotImplementedError

    @property
    def channels(self) -> int:
        """The number of complex channels. Each gives two features."""
        return math.ceil(self.features / 2)

    def __call__(self, x: ArrayInput, dt: ArrayInput, mask: ArrayInput = None) -> Array:
        """Returns the output at every row, [..., time, features]."""
        return self.process_sequence(None, x, dt, mask)[1]

    def process_sequence(
        self, state: MemoryState | None, x: ArrayInput, dt: ArrayInput, mask: ArrayInput = None
    ) -> tuple[MemoryState, Array]:
        """Continues from `state`. Returns the final state, and the output at every row."""
        p, state, inputs, dtype = self._convert_arguments(state, x, dt, mask)
        state, y = self._map_inputs(_process_sequence, p, state, inputs, rule=self._get_rule())
        return state, y[..., : self.features].astype(dtype)

    def last(self, x: ArrayInput, dt: ArrayInput, mask: ArrayInput = None) -> Array:
        """Returns the output at the last row that is not padding, [..., features]."""
        p, _, inputs, dtype = self._convert_arguments(None, x, dt, mask)
        y = self._map_inputs(_compute_last_output, p, inputs, rule=self._get_rule())
        return y[..., : self.features].astype(dtype)

    def initial_state(self, batch_shape: tuple[int, ...] = ()) -> MemoryState:
        """Returns the state before any observation."""
        input_axis = self._get_params().k.shape[:1] if self.per_channel else ()
        # In x64 mode the zeros are weakly typed, so that they take the dtype of the first step.
        dtype = None if is_x64_enabled() else jnp.float32
        shape = *batch_shape, *input_axis, self.channels
        return MemoryState(*(jnp.full(shape, 0.0, dtype) for _ in MemoryState._fields))

    def step(
        self, state: MemoryState, x: ArrayInput, dt: ArrayInput, mask: ArrayInput = None
    ) -> tuple[MemoryState, Array]:
        """Adds one row, `x` [..., D]. Returns the new state, and the output at that row."""
        p, state, inputs, dtype = self._convert_arguments(state, x, dt, mask, has_time_axis=False)
        p = forbid_corrected_gradient(self._get_rule(), p)
        state, y = self._map_inputs(_process_sequence, p, state, inputs, rule=_STANDARD_RULE)
        return state, y[..., : self.features].astype(dtype).squeeze(-3 if self.per_channel else -2)

    def query_state(self, state: MemoryState, elapsed_times: ArrayInput) -> Array:
        """Returns the outputs at `elapsed_times` [..., queries] after the state's last row."""
        elapsed_times = jnp.atleast_1d(convert_to_float("elapsed_times", elapsed_times))
        shape = *self._get_batch_shape(state), elapsed_times.shape[-1]
        elapsed_times = convert_intervals(elapsed_times, shape, shape[-1:], name="elapsed_times")
        elapsed_times = validate_intervals("elapsed_times", elapsed_times)
        elapsed_times = jnp.broadcast_to(elapsed_times, shape)
        return self._query(self._get_params(), state, elapsed_times, self._get_rule())

    def read(self, state: MemoryState, elapsed: ArrayInput) -> Array:
        """Returns the output at one time, `elapsed` [...] after the state's last row."""
        elapsed = convert_intervals(elapsed, self._get_batch_shape(state), name="elapsed")
        p = forbid_corrected_gradient(self._get_rule(), self._get_params())
        y = self._query(p, state, validate_intervals("elapsed", elapsed)[..., None], _STANDARD_RULE)
        return y.squeeze(elapsed.ndim)

    def _query(self, p: MemoryParams, state: MemoryState, times: Array, rule: UpdateRule) -> Array:
        dtype = jnp.result_type(*p) if self.dtype is None else self.dtype
        p, state, times = cast_arrays((p, state, times), get_compute_dtype(dtype))
        if self.per_channel:
            times = jnp.repeat(times[..., None, :], len(p.k), axis=-2)
        y = self._map_inputs(_query_state, p, state, self._scale_time(times), rule=rule)
        return y[..., : self.features].astype(dtype)

    def _validate_attributes(self) -> None:
        self._get_rule().validate()
        values: dict[str, Any] = {"features": self.features, "decay_range": min(self.decay_range)}
        if self.time_scale is not None and not isinstance(self.time_scale, jax.core.Tracer):
            values["time_scale"] = self.time_scale
        for name, value in values.items():
            if not 0 < value < math.inf:
                raise WfbError(f"`{name}` must be positive and finite, got {getattr(self, name)}.")

    def _init_params(self, key: PRNGKeyArray, input_count: int) -> dict[str, Array]:
        options = self.channels, self.decay_range, self.max_omega
        if self.per_channel:
            keys = jax.random.split(key, input_count)
            p = jax.vmap(lambda key: init_memory_params(key, 1, *options))(keys)
        else:
            p = init_memory_params(key, input_count, *options)
        return cast_arrays(p._asdict(), self.param_dtype)

    def _get_rule(self) -> UpdateRule:
        return UpdateRule(self.rule, self.lam, self.reduction)

    def _get_batch_shape(self, state: MemoryState) -> tuple:
        return state.weight.shape[: -2 if self.per_channel else -1]

    def _scale_time(self, intervals: Array) -> Array:
        if self.time_scale is None:
            return intervals
        return intervals / jnp.asarray(self.time_scale, intervals.dtype)

    def _convert_arguments(
        self,
        state: MemoryState | None,
        x: ArrayInput,
        dt: ArrayInput,
        mask: ArrayInput,
        has_time_axis: bool = True,
    ) -> tuple[MemoryParams, MemoryState, SequenceInputs, DTypeLike]:
        """Returns the parameters, state and inputs in the compute dtype, and the output dtype."""
        x = convert_inputs("x", x)
        p = self._get_params(x.shape[-1])
        x = convert_inputs("x", x, input_count=len(p.k))
        dtype = jnp.result_type(x, *p) if self.dtype is None else self.dtype
        compute_dtype = get_compute_dtype(dtype)
        inputs = convert_sequence(
            x.astype(compute_dtype), dt, mask, self.per_channel, has_time_axis
        )

        state_shape = *inputs.dt.shape[:-1], self.channels
        if state is None:
            state = MemoryState(*[jnp.zeros(state_shape, compute_dtype)] * 3)
        elif state.weight.shape != state_shape:
            raise WfbError(
                f"For `x` of shape {x.shape}, `state` must hold arrays of shape {state_shape}, got "
                f"{state.weight.shape}. Pass the batch shape to `initial_state`."
            )
        p, state = cast_arrays((p, state), compute_dtype)

        dt = drop_unused_intervals(inputs, has_history=(state.weight != 0).any(axis=-1))
        dt = validate_intervals("dt", dt.astype(compute_dtype))
        if self.time_scale is None and has_time_axis:
            check_default_time_scale(dt, self.decay_range)
        return p, state, inputs._replace(dt=self._scale_time(dt)), dtype

    def _map_inputs(self, function: Callable, p: MemoryParams, *args: Any, **kwargs: Any) -> Any:
        """Calls `function` once, or with `per_channel` once for the memory of each input."""
        function = functools.partial(function, **kwargs)
        if not self.per_channel:
            return function(p, *args)
        input_axis = min(array.ndim for array in jax.tree.leaves(args)) - 2
        return jax.vmap(function, (0, *[input_axis] * len(args)), out_axes=-2)(p, *args)


def _attach_rule(
    rule: UpdateRule, compute_outputs: Callable, p: MemoryParams, args: tuple, mask: Mask
) -> MemoryParams:
    """Takes the real parts of `compute_outputs(p, *args)` as the field f of the paper's (22).

    With its amplitudes and weights held fixed, the memory m has the Laplacian −‖k‖²·m, as f does.
    """
    count = len(p.omega)
    return attach_update_rule(rule, lambda *x: compute_outputs(*x)[..., :count], p, args, mask)


def _process_sequence(
    p: MemoryParams, state: MemoryState, inputs: SequenceInputs, rule: UpdateRule
) -> tuple[MemoryState, Array]:
    args, mask = (state, inputs.z, inputs.dt, inputs.is_observed), inputs.output_mask
    p = _attach_rule(rule, lambda *args: kernels.process_sequence(*args)[1], p, args, mask)
    state, y = kernels.process_sequence(p, *args)
    return state, apply_mask(y, mask)


def _compute_last_output(p: MemoryParams, inputs: SequenceInputs, rule: UpdateRule) -> Array:
    args = inputs.z, inputs.dt, inputs.is_observed
    has_rows = None if inputs.output_mask is None else inputs.output_mask.any(axis=-1)
    p = _attach_rule(rule, kernels.compute_last_output, p, args, has_rows)
    return kernels.compute_last_output(p, *args)


def _query_state(p: MemoryParams, state: MemoryState, times: Array, rule: UpdateRule) -> Array:
    p = _attach_rule(rule, memory.query_state, p, (state, times), None)
    return memory.query_state(p, state, times)
