"""Twenty steps against an independent PyTorch model, from the same parameters and batches."""

import copy

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import wfb_jax as wfb
from data_prep.datasets import Dataset
from experiments.paper import features
from experiments.paper.dataset import WindowDataset
from experiments.paper.models import MODELS
from experiments.paper.models.task import PaperTask
from wfb_jax.kernels import compiled
from wfb_jax.tracks.simulation import simulate_pedestrians
from wfb_jax.training.batches import build_padded_batches
from wfb_jax.training.runs import Run, RunGroup, TrainSettings, build_epoch_inputs
from wfb_jax.training.step import TaskData, init_train_state, train_epoch

torch = pytest.importorskip("torch", reason="the `torch` extra is not installed")
from experiments.speed.memory_peer import Memory  # noqa: E402
from experiments.speed.peer import Peer, StackedTrainer, Trainer  # noqa: E402

pytestmark = pytest.mark.usefixtures("quick_compilation")

SETTINGS = TrainSettings(batch_size=32, steps_per_epoch=20)
TOLERANCE = {"float32": 5e-6, "float64": 1e-8}
BLOCK_NAMES = {
    "weight": "linear.weight",
    "bias": "linear.bias",
    "scale": "norm.weight",
    "shift": "norm.bias",
}


@pytest.fixture(scope="module")
def splits():
    dataset = WindowDataset(
        Dataset("simulated", simulate_pedestrians(30), "metres", simulated=True)
    )
    return dataset.get_examples("train"), dataset.get_examples("val")


def convert_to_state_dict(params, peer):
    layer_names = ["time"] * (peer.name == "time2vec") + [
        f"head.{i}" for i, layer in enumerate(peer.head) if isinstance(layer, torch.nn.Linear)
    ]
    state_dict = {}
    for (module, *path), value in flatten_dict(params).items():
        if module == "block":
            name = f"block.{BLOCK_NAMES.get(path[0], '.'.join(path))}"
        elif module.startswith("GRULayer"):
            name = f"gru.{path[1]}_{'ih' if path[0] == 'input' else 'hh'}_l{module[-1]}"
        else:
            name = f"{layer_names[int(module[-1])]}.{path[0]}"
        state_dict[name] = torch.tensor(np.array(value))
    return state_dict


@jax.jit
def build_peer_arrays(data, indices):
    return *features.build_inputs(data, indices, "position"), features.gather_targets(data, indices)


def train_both_and_compare(splits, name, lam=None, dtype="float32", **settings):
    """Asserts that both frameworks agree, and returns the JAX parameters as a state dict."""

    def cast_floats(array):
        return array.astype(dtype) if np.asarray(array).dtype == np.float32 else array

    hyperparams = {} if lam is None else {"lam": lam}
    task = PaperTask(MODELS[name](dropout=0.0, **settings), "position")
    training, validation = jax.tree.map(cast_floats, splits)
    group = RunGroup(
        task=task, runs=[], training=training, validation=validation, settings=SETTINGS
    )
    inputs = build_epoch_inputs(group, Run(seed=1, hyperparams=hyperparams), epoch=1)
    static_arguments = task, SETTINGS.optimizer
    initialize = compiled(init_train_state, static=2)
    state = jax.device_get(initialize(*static_arguments, 1, inputs.hyperparams, splits[0].data))
    if name == "wfb":  # at the paper's amplitudes, the correction is too small to measure
        rng = np.random.default_rng(0)
        for key in ("amp_x", "amp_t"):
            state.params["block"]["wave"][key] = rng.uniform(0.9, 1.1, 128).astype(np.float32)
    state = jax.tree.map(cast_floats, state)
    peer = Peer(name, dropout=0.0, **settings, **hyperparams).to(getattr(torch, dtype))
    peer.load_state_dict(convert_to_state_dict(state.params, peer))

    data = TaskData(training.data, validation.data, build_padded_batches(validation.size, 512))
    state, metrics = compiled(train_epoch, static=2)(*static_arguments, state, inputs, data)
    tensors = [build_peer_arrays(x.data, np.arange(x.size)) for x in (training, validation)]
    expected_error = Trainer(peer, *tensors).train_epoch(inputs.batches)
    assert float(metrics["val_error"]) == pytest.approx(expected_error, rel=1e-5)
    actual = convert_to_state_dict(state.params, peer)
    for key, expected in peer.state_dict().items():
        # Parameters move by up to 2e-2. Adam amplifies the rounding of the few gradients near zero.
        assert (actual[key] - expected).abs().quantile(0.99) < TOLERANCE[dtype], key
    return actual


@pytest.mark.slow
def test_every_rule_matches_pytorch_and_the_rules_differ(splits):
    results = [
        train_both_and_compare(splits, "wfb", lam=1.0, rule=rule, depth=0, width=0)
        for rule in ("standard", "laplacian", "combined")
    ]
    for index in range(3):
        for key in ("block.wave.amp_t", "block.wave.omega", "block.wave.theta_t"):
            assert (results[index][key] - results[index - 1][key]).abs().mean() > 1e-4


@pytest.mark.slow
def test_the_papers_full_model_matches_pytorch(splits):
    # At full width, float32 rounding flips some ReLU within 20 steps. PyTorch then drifts from its
    # own float64 run too, so this size is compared in float64.
    with jax.enable_x64(True):
        train_both_and_compare(splits, "wfb", 1.0, "float64", rule="combined", depth=3, width=256)


@pytest.mark.parametrize(
    ("name", "depth"), [("ffn_dt", 3), ("gru", 0), ("time2vec", 3), ("sine", 1)]
)
@pytest.mark.slow
def test_the_control_models_match_pytorch(splits, name, depth):
    train_both_and_compare(splits, name, width=24, depth=depth)


def test_stacked_pytorch_seeds_match_separate_ones():
    torch.manual_seed(0)
    rng, shapes = np.random.default_rng(0), [(40, 8, 2), (40, 8), (40, 12, 2)]
    arrays = [30 * rng.random(shape) for shape in shapes]  # large enough for clipping to act
    models = [Peer("wfb", width=8, depth=1, dropout=0.0).double() for _ in range(2)]
    batches = rng.integers(40, size=(5, len(models), 16))
    stacked = StackedTrainer(copy.deepcopy(models), arrays, arrays, compile=False)
    errors = stacked.train_epoch(batches)
    for index, model in enumerate(models):
        expected_error = Trainer(model, arrays, arrays).train_epoch(batches[:, index])
        assert errors[index] == pytest.approx(expected_error)
        for name, expected in model.named_parameters():
            torch.testing.assert_close(stacked.parameters[name][index], expected)


def test_the_memory_matches_its_pytorch_form():
    rng, layer = np.random.default_rng(0), wfb.WaveMemory(features=6)
    x, dt = (rng.random(shape, np.float32) for shape in ((2, 11, 3), (2, 11)))
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x, dt)
    params = jax.tree.map(lambda a: rng.normal(size=a.shape).astype(np.float32), shapes)
    compute_gradients = jax.value_and_grad(lambda *inputs: (layer.apply(*inputs) ** 2).sum())
    loss, gradients = compiled(compute_gradients)(params, x, dt)

    peer = Memory(params["params"]["wave"])
    expected_loss = peer(*(torch.tensor(a.swapaxes(0, 1)) for a in (x, dt))).square().sum()
    expected_loss.backward()
    assert float(loss) == pytest.approx(expected_loss.item(), rel=1e-5)
    for name, gradient in gradients["params"]["wave"].items():
        np.testing.assert_allclose(gradient, peer.wave[name].grad, rtol=1e-3, atol=1e-4)
