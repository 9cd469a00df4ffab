"""Times the wave memory beside PyTorch, and each CPU kernel beside its reference."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import wfb_jax as wfb
from experiments.speed import timing
from experiments.speed.timing import Row
from wfb_jax import kernels
from wfb_jax.core.embedding import EmbeddingParams
from wfb_jax.core.memory import MemoryState
from wfb_jax.kernels import linear, memory, wave_block
from wfb_jax.layers.initializers import init_memory_params

INPUT_COUNT, FEATURES = 32, 64
CPU_SHAPES = ((8, 50), (8, 1000), (8, 20_000))  # (batch size, length)
GPU_SHAPES = ((8, 1000), (8, 20_000), (256, 1000))
# One short call after a rival's would mostly time the start of threads and cold caches.
CALLS_PER_ROUND, MAX_REPEATED_LENGTH = 5, 1000


def _build_timer(function: Callable, params: Any, *inputs: Any) -> Callable[[], float]:
    """Returns a timer of the gradient of Σy²/2 with respect to `params`, under plain `jax.jit`."""

    @jax.jit
    def compute_gradient(params: Any, *inputs: Any) -> Any:
        y, pullback = jax.vjp(lambda params: function(params, *inputs), params)
        return pullback(y)

    call = functools.partial(compute_gradient, *jax.device_put((params, *inputs)))
    return functools.partial(timing.time_call, call)


def benchmark_memory(args: Namespace) -> Iterator[Row]:
    """One forward and backward pass of `WaveMemory(64)` on 32 inputs, and each rival's ratio."""
    layer, rng = wfb.WaveMemory(FEATURES), np.random.default_rng(0)
    params = jax.jit(layer.init)(jax.random.key(0), np.ones((1, INPUT_COUNT)), np.ones(1))
    weights = {name: value.tolist() for name, value in params["params"]["wave"].items()}
    is_cpu = kernels.is_cpu_backend()
    with timing.start_peer(args.peer_python, "memory_peer.py", packages=("torch",)) as request:
        rivals = request(params=weights, device="cpu" if is_cpu else "cuda") if request else []
        for batch_size, length in CPU_SHAPES if is_cpu else GPU_SHAPES:
            shape = batch_size, timing.scale_size(length, args, minimum=2), INPUT_COUNT
            x, dt = rng.normal(size=shape), rng.exponential(size=shape[:2])
            timers = {"JAX": _build_timer(layer.apply, params, x, dt)}
            if request:
                timers |= {
                    name: functools.partial(request, name=name, shape=shape) for name in rivals
                }
            call_count = 1 if is_cpu and length > MAX_REPEATED_LENGTH else CALLS_PER_ROUND
            seconds = timing.time_interleaved(timers, args.rounds, calls_per_round=call_count)
            row = {
                "batch × length": f"{batch_size} × {shape[1]:,}",
                "JAX": timing.format_seconds(seconds["JAX"].median()),
                "per row": f"{1e9 * seconds['JAX'].median() / dt.size:.0f} ns",
            }
            for name in rivals:
                ratio = (seconds[name] / seconds["JAX"]).median()
                row[name] = f"{timing.format_seconds(seconds[name].median())}, {ratio:.1f}×"
            yield row


def benchmark_kernels(args: Namespace) -> Iterator[Row]:
    """One forward and backward pass of each CPU kernel and its reference, at the paper's sizes."""
    rng, key = np.random.default_rng(0), jax.random.key(0)
    batch_size = timing.scale_size(512, args)
    x, z = rng.normal(size=(batch_size, 8, 6)), rng.normal(size=(batch_size * 8, 128))
    dt, is_observed = rng.exponential(size=x.shape[:2]), np.ones(x.shape[:2], bool)
    weights: list[Any] = [rng.normal(size=(128, 6)), *rng.normal(size=(3, 128))]
    embedding = EmbeddingParams(*weights)
    memory_params = init_memory_params(key, 6, 64, (0.1, 1.5), 0.3)
    state = MemoryState(*np.zeros((3, batch_size, 64)))
    dense = rng.normal(size=(batch_size, 1024)), rng.normal(size=(256, 1024)), np.zeros(256)
    cases: list[tuple[Any, tuple, tuple]] = [  # the kernel, differentiated and other arguments
        (wave_block.embed_inputs, (embedding,), (x.reshape(-1, 6),)),
        (wave_block.compute_response, (wfb.paper_init(key, (128,)), z), (dt.ravel(),)),
        (linear.apply_linear, dense, ()),
        (memory.compute_last_output, (memory_params,), (x, dt, is_observed)),
        (memory.process_sequence, (memory_params,), (state, x, dt, is_observed)),
    ]
    for kernel, params, inputs in cases:
        timers = {
            name: _build_timer(lambda p, *inputs, f=function: f(*p, *inputs), params, *inputs)
            for name, function in {"kernel": kernel, "reference": kernel.reference}.items()
        }
        seconds = timing.time_interleaved(timers, args.rounds, calls_per_round=CALLS_PER_ROUND)
        yield {
            "function": kernel.__name__,
            **{name: timing.format_seconds(seconds[name].median()) for name in timers},
            "speed-up": f"{(seconds['reference'] / seconds['kernel']).median():.1f}×",
        }
