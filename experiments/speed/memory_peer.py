"""An optimised PyTorch implementation of the wave memory, and a GRU with as many parameters.

It shares no code with the JAX version. The scan works in chunks, so Python loops only 2·√time
times, and it has its own backward pass. `torch.compile` fuses the operations around the scan.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def solve_recurrence(factors: Tensor, terms: Tensor) -> Tensor:
    """Returns every h[t] = factors[t]·h[t − 1] + terms[t], along the first axis."""
    length, row = len(terms), terms.shape[1:]
    size = math.isqrt(length - 1) + 1
    padding = terms.new_zeros((-length % size, *row))
    factors, states = (torch.cat([x, padding]).view(-1, size, *row) for x in (factors, terms))
    for step in range(1, size):  # all chunks at once, each from a zero state
        states[:, step].addcmul_(factors[:, step], states[:, step - 1])
        factors[:, step].mul_(factors[:, step - 1])
    for chunk in range(1, len(states)):
        states[chunk].addcmul_(factors[chunk], states[chunk - 1, -1])
    return states.view(-1, *row)[:length]


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, factors: Tensor, terms: Tensor) -> Tensor:
        states = solve_recurrence(factors, terms)
        context.save_for_backward(factors, states)
        return states

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        factors, states = context.saved_tensors
        to_terms = solve_recurrence(factors.conj().flip(0).roll(1, 0), upstream.flip(0)).flip(0)
        to_factors = torch.zeros_like(factors)
        torch.mul(to_terms[1:], states[:-1].conj(), out=to_factors[1:])
        return to_factors, to_terms


def _compute_factors_and_terms(p: dict[str, Tensor], x: Tensor, dt: Tensor) -> tuple[Tensor, ...]:
    slopes = torch.cat([p["k"], p["amp_slope"], p["trust_slope"]], dim=1)
    offsets = torch.cat([-p["theta_x"] - p["theta_t"], p["amp_x"], p["trust"]])
    phase, amplitude, trust = nn.functional.linear(x, slopes.T, offsets).chunk(3, dim=-1)
    weight = torch.exp(3 * torch.tanh(trust / 3))
    magnitude = weight * p["amp_t"] * amplitude
    decay, angle = torch.exp(-p["log_decay"].exp() * dt[..., None]), -p["omega"] * dt[..., None]
    return (
        decay * angle.cos(),
        decay * angle.sin(),
        magnitude * phase.cos(),
        magnitude * phase.sin(),
        decay,
        weight,
    )


def _compute_output(real: Tensor, imag: Tensor, weight: Tensor) -> Tensor:
    return torch.cat([real / (0.1 + weight), imag / (0.1 + weight)], dim=-1)


class Memory(nn.Module):
    """`wfb.WaveMemory` with the given parameters. Time is the first axis."""

    def __init__(self, parameters: dict[str, Any], compile: bool = False):
        super().__init__()
        self.wave = nn.ParameterDict({q: torch.tensor(value) for q, value in parameters.items()})
        wrap: Callable = torch.compile if compile else lambda function: function
        self.compute_rows, self.compute_output = (
            wrap(_compute_factors_and_terms),
            wrap(_compute_output),
        )

    def forward(self, x: Tensor, dt: Tensor) -> Tensor:
        *parts, decay, weight = self.compute_rows(dict(self.wave.items()), x, dt)
        waves = Recurrence.apply(torch.complex(*parts[:2]), torch.complex(*parts[2:]))
        return self.compute_output(waves.real, waves.imag, Recurrence.apply(decay, weight))


class GRU(nn.Module):
    """`torch.nn.GRU` with the interval as one more input. On a GPU it runs cuDNN."""

    def __init__(self, input_count: int, width: int):
        super().__init__()
        self.gru = nn.GRU(input_count + 1, width)

    def forward(self, x: Tensor, dt: Tensor) -> Tensor:
        return self.gru(torch.cat([x, dt[..., None]], dim=-1))[0]


def _count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _build_models(params: dict[str, Any], device: str) -> dict[str, nn.Module]:
    models: dict[str, nn.Module] = {"torch.compile": Memory(params, compile=True)}
    if device == "cuda":  # on a CPU the GRU is far from the fastest rival
        target_count = _count_parameters(models["torch.compile"])
        grus = [GRU(len(params["k"]), width) for width in range(1, 65)]
        models["cuDNN GRU"] = min(grus, key=lambda gru: abs(_count_parameters(gru) - target_count))
    return {name: model.to(device) for name, model in models.items()}


def _time_gradient(model: nn.Module, shape: list[int]) -> float:
    (batch_size, length, input_count), device = shape, next(model.parameters()).device
    x = torch.randn(length, batch_size, input_count, device=device)
    dt = torch.empty(length, batch_size, device=device).exponential_()
    model.zero_grad()
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start_time = time.perf_counter()
    y = model(x, dt)
    y.backward(y.detach())
    synchronize()
    return time.perf_counter() - start_time


def serve_requests() -> None:
    """Answers one JSON request per line.

    A request with "params" and "device" builds the models, and receives their names. One with
    "name" and "shape" receives the seconds of a forward and a backward pass.
    """
    torch.set_flush_denormal(True)  # as XLA does; long products of decays are slow otherwise
    for request in map(json.loads, sys.stdin):
        if "params" in request:
            models = _build_models(**request)
            print(json.dumps(list(models)), flush=True)
        else:
            print(_time_gradient(models[request["name"]], request["shape"]), flush=True)


if __name__ == "__main__":
    serve_requests()
