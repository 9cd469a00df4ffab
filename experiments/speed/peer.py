"""The paper's models and training loop in plain PyTorch: the speed peer and the parity oracle.

It shares no code with the JAX version, and gets the curvature correction from autograd.
"""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

BATCH_SIZE = 512
CLIP_NORM = 1.0
GRAPH_WARMUP_STEPS = 3  # PyTorch requires a few steps on a side stream before a graph capture


class WaveBlock(nn.Module):
    def __init__(self, inputs: int, channels: int = 128):
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, channels), nn.LayerNorm(channels)
        initial_values = {
            "amp_x": -0.1,
            "amp_t": -0.1,
            "k": -1.2,
            "omega": -1.2,
            "theta_x": 0.0,
            "theta_t": 0.0,
        }
        self.wave = nn.ParameterDict(
            {q: torch.full((channels,), v) for q, v in initial_values.items()}
        )

    def forward(self, x: Tensor, dt: Tensor, rule: str, lam: float) -> tuple[Tensor, Tensor]:
        """Returns the response, and a penalty whose gradient is the correction."""
        z, p = torch.tanh(self.norm(self.linear(x))), dict(self.wave.items())
        temporal = ("amp_t", "omega", "theta_t")
        task = {q: v.detach() if rule == "laplacian" and q in temporal else v for q, v in p.items()}
        if rule == "standard":
            return self.compute_response(task, z, dt), z.new_zeros(())
        detached = {q: v if q in temporal else v.detach() for q, v in p.items()}
        penalty = (
            lam
            / 2
            * (detached["k"] ** 4 * self.compute_response(detached, z.detach(), dt) ** 2).mean()
        )
        return self.compute_response(task, z, dt), penalty

    @staticmethod
    def compute_response(p: dict[str, Tensor], z: Tensor, dt: Tensor) -> Tensor:
        phase = p["k"] * z - p["omega"] * dt[..., None] - (p["theta_x"] + p["theta_t"])
        return p["amp_x"] * p["amp_t"] * torch.cos(phase)


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(30 * x)


class Peer(nn.Module):
    """Any model of `experiments.paper.models.MODELS`, by name, on 8 steps of `inputs` features."""

    def __init__(
        self,
        name: str,
        inputs: int = 2,
        width: int = 256,
        depth: int = 3,
        dropout: float = 0.1,
        rule: str = "standard",
        lam: float = 0.0,
    ):
        super().__init__()
        self.name, self.rule, self.lam = name, rule, lam
        size = 8 * (inputs + {"ffn": 0, "time2vec": 128}.get(name, 1))
        if name == "wfb":
            self.block, size = WaveBlock(inputs), 8 * 128
        elif name == "gru":
            self.gru, size = nn.GRU(inputs + 1, width, 2, batch_first=True), width
        elif name == "time2vec":
            self.time = nn.Linear(1, 128)
        layers = []
        for _ in range(depth):
            activation = [Sine()] if name == "sine" else [nn.ReLU(), nn.Dropout(dropout)]
            layers += [nn.Linear(size, width), *activation]
            size = width
        self.head = nn.Sequential(*layers, nn.Linear(size, 24))

    def forward(self, x: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
        penalty = x.new_zeros(())
        if self.name == "wfb":
            x, penalty = self.block(x, dt, self.rule if self.training else "standard", self.lam)
        elif self.name == "time2vec":
            time = self.time(dt[..., None])
            x = torch.cat([x, time[..., :1], torch.sin(time[..., 1:])], dim=-1)
        elif self.name != "ffn":
            x = torch.cat([x, dt[..., None]], dim=-1)
        if self.name == "gru":
            x = self.gru(x)[0][:, -1]
        return self.head(x.flatten(1)).view(-1, 12, 2), penalty


class Trainer:
    """The paper's recipe for one model, on precomputed tensors (x, Δt, targets)."""

    def __init__(self, model: Peer, train: Iterable, val: Iterable, compile: bool = False):
        self.model, self.device = model, next(model.parameters()).device
        self.train, self.val = (
            [torch.tensor(np.asarray(array), device=self.device) for array in split]
            for split in (train, val)
        )
        self.parameters = self.create_parameters()
        self.optimizer = torch.optim.AdamW(
            self.parameters.values(),
            1e-3,
            weight_decay=1e-4,
            fused=True,
            capturable=self.train[0].is_cuda,
        )
        self.wrap: Callable = torch.compile(dynamic=False) if compile else lambda function: function
        self.loss_function = self.wrap(self.compute_loss)
        self.error_function = self.wrap(self.sum_errors)

    def create_parameters(self) -> dict[str, Tensor]:
        return dict(self.model.named_parameters())

    def train_epoch(self, batches: np.ndarray) -> list[float] | float:
        """Trains on the batches of window indices, and returns the validation ADE."""
        self.model.train()
        for batch in torch.tensor(batches, dtype=torch.int64, device=self.device):
            self.train_step(batch)
        self.model.eval()
        chunk_size = 8 * BATCH_SIZE if self.val[0].is_cuda else BATCH_SIZE
        with torch.no_grad():
            chunks = zip(*(array.split(chunk_size) for array in self.val), strict=True)
            error_sum = torch.stack([self.error_function(*chunk) for chunk in chunks]).sum(dim=0)
        return (error_sum / len(self.val[0])).tolist()

    def train_step(self, batch: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss_function(batch).backward()
        self.clip_gradients()
        self.optimizer.step()

    def clip_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters.values(), CLIP_NORM, foreach=True)

    def compute_loss(self, batch: Tensor) -> Tensor:
        x, dt, targets = (array[batch] for array in self.train)
        forecast, penalty = self.model(x, dt)
        return nn.functional.mse_loss(forecast, targets) + penalty

    def sum_errors(self, x: Tensor, dt: Tensor, targets: Tensor) -> Tensor:
        return (self.model(x, dt)[0] - targets).norm(dim=-1).mean(dim=1).sum()


class StackedTrainer(Trainer):
    """Trains several seeds as one stack of parameters. On a GPU, a step is one CUDA graph.

    A batch has the shape [seeds, batch], and each seed's gradient is clipped separately.
    """

    def __init__(self, models: Sequence[Peer], train: Iterable, val: Iterable, compile: bool):
        self.models = list(models)
        super().__init__(models[0], train, val, compile)
        self.clip_function = self.wrap(self.clip_stacked)
        self.graph: torch.cuda.CUDAGraph | None = None

    def create_parameters(self) -> dict[str, Tensor]:
        return torch.func.stack_module_state(self.models)[0]

    def train_step(self, batch: Tensor) -> None:
        if not batch.is_cuda:
            super().train_step(batch)
            return
        if self.graph is None:
            self.graph_batch, self.graph = batch.clone(), torch.cuda.CUDAGraph()
            side_stream = torch.cuda.Stream()
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                for _ in range(GRAPH_WARMUP_STEPS):
                    super().train_step(self.graph_batch)
            torch.cuda.current_stream().wait_stream(side_stream)
            self.optimizer.zero_grad()
            with torch.cuda.graph(self.graph):
                super().train_step(self.graph_batch)
        self.graph_batch.copy_(batch)
        self.graph.replay()

    def clip_gradients(self) -> None:
        self.clip_function([parameter.grad for parameter in self.parameters.values()])

    @staticmethod
    def clip_stacked(gradients: list[Tensor]) -> None:
        squares = torch.stack([gradient.flatten(1).square().sum(dim=1) for gradient in gradients])
        factors = (CLIP_NORM / (squares.sum(dim=0).sqrt() + 1e-6)).clamp(max=1.0)
        for gradient in gradients:
            gradient.mul_(factors.view(-1, *[1] * (gradient.ndim - 1)))

    def compute_loss(self, batch: Tensor) -> Tensor:
        x, dt, targets = (array[batch] for array in self.train)
        forecast, penalty = torch.vmap(self.apply_model, randomness="different")(
            self.parameters, x, dt
        )
        return (forecast - targets).square().mean(dim=(1, 2, 3)).sum() + penalty.sum()

    def sum_errors(self, x: Tensor, dt: Tensor, targets: Tensor) -> Tensor:
        forecast, _ = torch.vmap(self.apply_model, (0, None, None))(self.parameters, x, dt)
        return (forecast - targets).norm(dim=-1).mean(dim=2).sum(dim=1)

    def apply_model(self, parameters: dict[str, Tensor], x: Tensor, dt: Tensor) -> Any:
        return torch.func.functional_call(self.model, parameters, (x, dt))


@functools.cache
def create_trainers(
    path: str, device: str, depth: int, seed_count: int, compile: bool, stack: bool
) -> list[Trainer]:
    arrays = list(np.load(path).values())
    models = [Peer("wfb", arrays[0].shape[-1], depth=depth).to(device) for _ in range(seed_count)]
    if stack:
        return [StackedTrainer(models, arrays[:3], arrays[3:], compile)]
    return [Trainer(model, arrays[:3], arrays[3:], compile) for model in models]


def time_epoch(epoch_count: int, **settings: Any) -> float:
    """Returns the mean seconds per epoch for all seeds together. Shuffling is not timed."""
    trainers, rng = create_trainers(**settings), np.random.default_rng()
    window_count, seconds = len(trainers[0].train[0]), 0.0
    step_count = window_count // BATCH_SIZE
    for _ in range(epoch_count):
        orders = [rng.permutation(window_count) for _ in range(settings["seed_count"])]
        batches = np.stack(orders)[:, : step_count * BATCH_SIZE].reshape(-1, step_count, BATCH_SIZE)
        batches_by_trainer = [batches.swapaxes(0, 1).copy()] if settings["stack"] else list(batches)
        start_time = time.perf_counter()
        for trainer, trainer_batches in zip(trainers, batches_by_trainer, strict=True):
            trainer.train_epoch(trainer_batches)
        seconds += time.perf_counter() - start_time
    return seconds / epoch_count


if __name__ == "__main__":  # one JSON request per line, from a benchmark in another process
    torch._dynamo.config.recompile_limit = 64  # past the default of 8, models would run eagerly
    for line in sys.stdin:
        print(time_epoch(**json.loads(line)), flush=True)
