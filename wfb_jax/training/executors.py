"""Executes the runs of a group: in threads on one CPU device, or `vmap`-ed over a device mesh."""

import abc
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wfb_jax.kernels import compiled, is_cpu_backend
from wfb_jax.training.batches import EVALUATION_BATCH_SIZE, build_padded_batches
from wfb_jax.training.checkpoint import Checkpoint, restore_train_state
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.runs import RunGroup, build_epoch_inputs
from wfb_jax.training.step import EpochInputs, TaskData, TrainState, init_train_state, train_epoch
from wfb_jax.training.task import Task

EpochMetrics = dict[int, dict[str, Any]]  # by run index, for the runs that trained in the epoch

_THREADS_PER_CORE = 4  # with more runs than cores, no core idles while the last run finishes
_RUN_AXIS = "runs"
_SHARDED_BY_RUN, _REPLICATED = PartitionSpec(_RUN_AXIS), PartitionSpec()
# With these, jax 0.10 compiles for the CPU in about two thirds of the time. Later versions reject
# the first option. Other platforms ignore both.
COMPILER_OPTIONS: dict[str, Any] = (
    {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": os.cpu_count()}
    if jax.__version_info__ < (0, 11)
    else {}
)
# Initialization runs once per seed, so optimizing its machine code costs more than it saves.
_INIT_CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 0}

_init_train_state = jax.jit(init_train_state, static_argnums=(0, 1))
_train_epoch = compiled(train_epoch, static=2)


class RunExecutor(abc.ABC):
    """Starts to compile on construction, and uses no device memory until `initialize_states`.

    Args:
      checkpoints: for each run of `group`, the checkpoint to resume from, or None.
      compiler: the thread pool that compiles the programs.
    """

    def __init__(
        self, group: RunGroup, checkpoints: Sequence[Checkpoint | None], compiler: Executor
    ):
        self.group, self._checkpoints = group, checkpoints
        self._first_epochs = [len(run.log) + 1 for run in group.runs]
        batches = build_padded_batches(group.validation.size, EVALUATION_BATCH_SIZE)
        self._data = TaskData(group.training.data, group.validation.data, batches)
        self._states: Any = None

        inputs = self._build_inputs(run_index=0, epoch_offset=0)
        arguments = _get_shapes((inputs.seed, inputs.hyperparams, group.training.data))
        lowered_init = _init_train_state.lower(group.task, group.settings.optimizer, *arguments)
        init_options = COMPILER_OPTIONS | (_INIT_CPU_OPTIONS if is_cpu_backend() else {})
        self._init_program = compiler.submit(lowered_init.compile, init_options)
        lowered_epoch = self._lower_epoch(lowered_init.out_info, inputs)
        self._epoch_program = compiler.submit(lowered_epoch.compile, COMPILER_OPTIONS)

    def initialize_states(self) -> None:
        """Moves the data and the initial states to the devices, and waits for the compilation."""
        program, data = self._init_program.result(), jax.device_put(self.group.training.data)
        states = []
        for run, checkpoint in zip(self.group.runs, self._checkpoints, strict=True):
            state = program(np.uint32(run.seed), run.get_traced_hyperparams(), data)
            states.append(restore_train_state(checkpoint, run, state) if checkpoint else state)
        self._transfer_arguments(states)
        self._epoch_program.result()

    @abc.abstractmethod
    def iterate_epochs(self) -> Iterator[EpochMetrics]:
        """Trains all active runs for one epoch per iteration, until none is active."""

    @abc.abstractmethod
    def fetch_states(self) -> list[TrainState]:
        """Returns the state of every run after the latest yielded epoch, as NumPy arrays."""

    @abc.abstractmethod
    def _lower_epoch(self, state: TrainState, inputs: EpochInputs) -> Any:
        """Lowers the epoch program, given the shapes of one run's arguments."""

    @abc.abstractmethod
    def _transfer_arguments(self, states: list[TrainState]) -> None:
        """Sets `_states` and `_data` to the device arrays that the epoch program takes."""

    def _build_inputs(self, run_index: int, epoch_offset: int) -> EpochInputs:
        epoch = self._first_epochs[run_index] + epoch_offset
        return build_epoch_inputs(self.group, self.group.runs[run_index], epoch)


class ThreadedExecutor(RunExecutor):
    """Trains each run in its own thread. On a CPU, `vmap` gains nothing and overflows the cache."""

    def iterate_epochs(self) -> Iterator[EpochMetrics]:
        program = self._epoch_program.result()

        def train_run(index: int, epoch_offset: int) -> dict[str, Any]:
            inputs = self._build_inputs(index, epoch_offset)
            self._states[index], metrics = program(self._states[index], inputs, self._data)
            return jax.device_get(metrics)

        active_indices, epoch_offsets = list(range(len(self.group.runs))), itertools.count()
        with ThreadPoolExecutor(_THREADS_PER_CORE * (os.cpu_count() or 1)) as pool:
            while active_indices:
                results = pool.map(train_run, active_indices, itertools.repeat(next(epoch_offsets)))
                metrics = dict(zip(active_indices, results, strict=True))
                active_indices = [index for index in metrics if metrics[index]["is_active"]]
                yield metrics

    def fetch_states(self) -> list[TrainState]:
        return jax.device_get(self._states)

    def _lower_epoch(self, state: TrainState, inputs: EpochInputs) -> Any:
        shapes = _get_shapes((state, inputs, self._data))
        return _train_epoch.lower(self.group.task, self.group.settings.optimizer, *shapes)

    def _transfer_arguments(self, states: list[TrainState]) -> None:
        self._states, self._data = jax.device_put((states, self._data))


class VectorizedExecutor(RunExecutor):
    """Trains all runs in one `vmap`, with the run axis sharded over all devices of all hosts.

    The run axis has a fixed length: a stopped run keeps its index and is masked by `is_active`.
    The group is therefore compiled once, and no run's arithmetic depends on when another stops.
    """

    def iterate_epochs(self) -> Iterator[EpochMetrics]:
        """While the caller handles epoch n, the device runs n + 1, and a thread shuffles n + 2."""
        program = self._epoch_program.result()
        epoch_count = self.group.settings.max_epochs + 1 - min(self._first_epochs)
        active_indices, epoch_offsets = list(range(len(self.group.runs))), itertools.count(1)
        with ThreadPoolExecutor(1) as pool:
            next_inputs = pool.submit(self._load_inputs, 1)
            in_flight = program(self._states, self._load_inputs(0), self._data)
            while active_indices:
                self._states, device_metrics = in_flight
                if (epoch_offset := next(epoch_offsets)) < epoch_count:
                    inputs = next_inputs.result()
                    next_inputs = pool.submit(self._load_inputs, epoch_offset + 1)
                    in_flight = program(self._states, inputs, self._data)
                rows = self._fetch_rows(device_metrics)
                metrics = {index: rows[index] for index in active_indices}
                active_indices = [index for index in metrics if metrics[index]["is_active"]]
                yield metrics

    def fetch_states(self) -> list[TrainState]:
        return self._fetch_rows(self._states)

    def _lower_epoch(self, state: TrainState, inputs: EpochInputs) -> Any:
        axis_length = _pad_run_count(len(self.group.runs))
        return _build_vectorized_epoch(self.group.task, self.group.settings.optimizer).lower(
            *_get_shapes((state, inputs), _get_sharding(_SHARDED_BY_RUN), (axis_length,)),
            _get_shapes(self._data, _get_sharding(_REPLICATED)),
        )

    def _transfer_arguments(self, states: list[TrainState]) -> None:
        self._states = _stack_on_devices(jax.device_get(states))
        self._data = _put_on_devices(self._data, _REPLICATED)

    def _load_inputs(self, epoch_offset: int) -> EpochInputs:
        run_indices = range(len(self.group.runs))
        return _stack_on_devices([self._build_inputs(i, epoch_offset) for i in run_indices])

    def _fetch_rows(self, tree: Any) -> list:
        """Reverses `_stack_on_devices`, on every host."""
        leaves, structure = jax.tree.flatten(multihost_utils.process_allgather(tree, tiled=True))
        rows = itertools.islice(zip(*leaves, strict=True), len(self.group.runs))
        return [jax.tree.unflatten(structure, row) for row in rows]


def select_executor_type() -> type[RunExecutor]:
    """Returns the faster executor for the devices in use."""
    return ThreadedExecutor if is_cpu_backend() and jax.device_count() == 1 else VectorizedExecutor


@functools.cache
def _build_vectorized_epoch(task: Task, optimizer: Optimizer) -> Any:
    vectorized = jax.vmap(functools.partial(train_epoch, task, optimizer), in_axes=(0, 0, None))
    sharded = jax.shard_map(
        vectorized,
        mesh=_get_sharding(_REPLICATED).mesh,
        in_specs=(_SHARDED_BY_RUN, _SHARDED_BY_RUN, _REPLICATED),
        out_specs=_SHARDED_BY_RUN,
        check_vma=False,
    )
    return compiled(sharded)


def _get_sharding(spec: PartitionSpec) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), (_RUN_AXIS,)), spec)


def _pad_run_count(run_count: int) -> int:
    return run_count + -run_count % jax.device_count()


def _stack_on_devices(trees: list) -> Any:
    """Stacks one pytree per run. Copies of the first pad the axis to fill all devices."""
    trees = trees + trees[:1] * (_pad_run_count(len(trees)) - len(trees))
    return _put_on_devices(jax.tree.map(lambda *rows: np.stack(rows), *trees), _SHARDED_BY_RUN)


def _put_on_devices(tree: Any, spec: PartitionSpec) -> Any:
    """Unlike `jax.device_put`, this runs no collective operation, so any thread can call it."""
    sharding = _get_sharding(spec)
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
        jax.tree.map(np.asarray, tree),
    )


def _get_shapes(tree: Any, sharding: Any = None, leading_shape: tuple[int, ...] = ()) -> Any:
    """Returns the abstract arguments that lower a program for `tree`, without a transfer."""

    def get_shape(array: Any) -> jax.ShapeDtypeStruct:
        shape = (*leading_shape, *np.shape(array))
        return jax.ShapeDtypeStruct(shape, jax.dtypes.result_type(array), sharding=sharding)

    return jax.tree.map(get_shape, tree)
