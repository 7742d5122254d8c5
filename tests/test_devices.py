"""The GPU's code: as far as a CPU can take it, and further where there is a GPU."""

import os
import random
from dataclasses import replace

import pytest
import torch

from ventilator.errors import UserError
from ventilator.models.gaps import GapFiller, Hints
from ventilator.models.lung import CONTEXT_COLUMNS, Lung
from ventilator.models.network import Network
from ventilator.registry import BACKBONES, HEADS
from ventilator.settings import Settings
from ventilator.training import devices, loop, replay
from ventilator.training.examples import Examples
from ventilator.training.loss import compute_loss
from ventilator.training.optimizer import Muon


def make_examples(columns, device="cpu"):
    torch.manual_seed(0)
    features = torch.rand(8, 32, columns)
    real, target = torch.ones(8, 32, dtype=torch.bool), torch.full((8,), 20.0)
    return Examples(features, real, 9 * features[..., 0], torch.arange(8), target=target).to(device)


PARTS = [*BACKBONES, *HEADS, "filler", "lung"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def make_part(part, device):
    chosen = {"backbone": part} if part in BACKBONES else {"head": part} if part in HEADS else {}
    settings = Settings(width=8, layers=1, extra_targets=0 if part == "lung" else 2, **chosen)
    examples = make_examples(CONTEXT_COLUMNS + 2, device)
    model = Lung() if part == "lung" else (GapFiller if part == "filler" else Network)(CONTEXT_COLUMNS + 2, settings)
    if part == "filler":
        clues = (torch.zeros(shape, device=device) for shape in ((8, 32), (8, 3), (8, 32, 3)))
        examples = Examples(**vars(examples) | {"recovered": Hints(*clues)})
    return model.to(device), examples, settings


@pytest.mark.parametrize("part", PARTS)
def test_no_tensor_is_left_on_the_cpu(part):
    model, examples, settings = make_part(part, "meta")
    batch = examples.make_batch(examples.pool, augment=True, mixup=0.5)
    compute_loss(model.head_rule, model(*batch.inputs), batch, settings)[0].backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@needs_cuda
@pytest.mark.parametrize("part", PARTS)
def test_every_model_of_ours_is_replayed(part):
    model, examples, settings = make_part(part, "cuda")
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    loop.run_steps(model, examples, settings, 40, seed=0)
    assert len(calls) == replay.FIRST_REPLAYED


def test_float16_with_the_scaler_learns(monkeypatch):
    monkeypatch.setattr(loop, "choose_precision", lambda device, settings: torch.float16)
    examples, settings = make_examples(3), Settings(backbone="cnn", width=12, target_loss=0)
    network = Network(3, settings)
    kinds = set()
    network.backbone.register_forward_hook(lambda _, inputs, output: kinds.add(output.dtype))
    loop.fit_scaling(network, examples)
    history = loop.run_steps(network, examples, settings, 120, seed=0)
    assert kinds == {torch.float16}
    assert history[-1]["train"] < 0.3 * history[0]["train"]


@pytest.mark.parametrize(
    ("has_it", "changes", "expected"),
    [
        (True, {}, torch.bfloat16),
        (False, {}, torch.float32),
        (True, {"width": 64}, torch.float32),
        (True, {"mixed_precision": False}, torch.float32),
    ],
)
def test_only_a_wide_network_on_a_fit_cpu_trains_in_bfloat16(has_it, changes, expected, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda: has_it)
    examples, settings = make_examples(3), Settings(**{"backbone": "cnn", "width": 96} | changes)
    network = Network(3, settings)
    kinds = []
    network.backbone.register_forward_hook(lambda _, inputs, output: kinds.append(output.dtype))
    loop.run_steps(network, examples, settings, 1, seed=0)
    network.predict(examples.features, examples.real)
    assert kinds == [expected, torch.float32]


@pytest.mark.skipif(not devices.has_bfloat16(), reason="needs a CPU with bfloat16")
@pytest.mark.parametrize("part", PARTS)
def test_bfloat16_learns_like_float32_and_repeats_exactly(part, monkeypatch):
    monkeypatch.setattr(devices, "NARROWEST_BFLOAT16", 0)

    def train(is_mixed):
        model, examples, settings = make_part(part, "cpu")
        settings = replace(settings, mixed_precision=is_mixed, learning_rate=0.001)
        return [point["train"] for point in loop.run_steps(model, examples, settings, 12, seed=0)]

    mixed, plain = train(True), train(False)
    assert mixed == train(True) != plain
    assert mixed == pytest.approx(plain, rel=0.05)


def test_muon_unscales_by_itself_and_skips_an_overflow():
    torch.manual_seed(0)
    gradients, start = torch.randn(3, 10, 12), torch.randn(10, 12)

    def train(gradients, scaler):
        muon = Muon([matrix := torch.nn.Parameter(start.clone())], weight_decay=0.1)
        muon.param_groups[0]["lr"] = 0.1
        for gradient in gradients:
            matrix.grad = scaler.scale(gradient).clone()
            scaler.step(muon)
            scaler.update()
        return matrix.detach()

    overflowing = [gradients[0], gradients[1] * torch.inf, gradients[2]]
    plain = train(gradients[[0, 2]], torch.amp.GradScaler("cpu", enabled=False))
    torch.testing.assert_close(train(overflowing, torch.amp.GradScaler("cpu")), plain)


def test_a_device_with_wrong_gradients_is_caught(monkeypatch):
    assert devices.find_fault(torch.device("cpu")) is None
    right = devices._take_one_step(torch.device("cpu"))
    answers = iter([right | {"gradient of weight_hh_l0": 0.9 * right["gradient of weight_hh_l0"]}, right])
    monkeypatch.setattr(devices, "_take_one_step", lambda device: next(answers))
    with pytest.raises(UserError, match="gradient of weight_hh_l0 differs"):
        devices.choose_device("mps")


def test_a_gpu_that_torch_cannot_use_is_named(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla P100, 535.1'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match=r"Tesla P100, driver 535\.1.*Update the driver"):
        devices.choose_device("auto")
    assert devices.choose_device("cpu") == "cpu"


class Erratic(torch.nn.Module):
    """A layer as somebody might edit it in."""

    def __init__(self, habit):
        super().__init__()
        self.habit = habit
        self.calls = 0
        self.seen = set()

    def forward(self, x):
        self.seen.add(len(self.seen))  # unknown to the replay, for the test to read
        if self.habit == "counts":
            self.calls += 1
        if self.habit == "counts globally":
            TALLY["calls"] += 1
        return x * HABITS[self.habit](self, x)


TALLY = {"calls": 0}
HABITS = {
    "counts globally": lambda layer, x: 1,
    "steady": lambda layer, x: 1,
    "counts": lambda layer, x: 2 if layer.calls > 30 else 1,
    "drifts": lambda layer, x: 1 + len(layer.seen) / 1000,
    "draws": lambda layer, x: 1 if random.random() < 2 else 0,
    "draws with torch": lambda layer, x: 1 if torch.rand(()) < 2 else 0,
    "reads": lambda layer, x: 1 if x.sum().item() < 1e30 else 0,
}


@pytest.mark.parametrize("habit", [habit for habit in HABITS if habit != "reads"])
@pytest.mark.parametrize("place", ["backbone", "head_rule"])
def test_a_step_that_python_varies_is_told_from_a_steady_one(habit, place):
    layer, network = Erratic(habit), Network(3, Settings(width=4))
    if place == "backbone":
        network.backbone = layer
    else:
        vars(network)["head_rule"] = layer  # a head is no submodule
    first, second = (replay.list_operations(layer, network, torch.ones(3)) for _ in range(2))
    assert (first is not None and first == second) == (habit == "steady")


@pytest.mark.parametrize("part", PARTS)
def test_no_model_of_ours_looks_erratic(part):
    model, examples, _ = make_part(part, "cpu")
    model.eval()  # on a CPU, dropout draws on the host

    def step(chosen):
        model(*examples.make_batch(chosen).inputs)

    step(examples.pool)
    first, second = (replay.list_operations(step, model, examples.pool) for _ in range(2))
    assert first and first == second


@needs_cuda
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("habit", HABITS)
def test_replayed_steps_train_as_python_would(habit, optimizer, monkeypatch):
    monkeypatch.setattr(replay, "WATCH_EVERY", 20)
    settings = Settings(width=16, batch_size=4, mixup=0.3, optimizer=optimizer, learning_rate=0.002)

    def train(settings):
        examples = make_examples(3, "cuda")
        network = Network(3, settings).cuda()
        network.backbone.layers.append(layer := Erratic(habit))
        loop.fit_scaling(network, examples)
        loop.run_steps(network, examples, settings, 50, seed=0)
        return network.predict(examples.features, examples.real), len(layer.seen)

    replayed, calls = train(settings)
    plain, all_calls = train(replace(settings, cuda_graph=False))
    torch.testing.assert_close(replayed, plain, atol=0.01, rtol=0)
    assert (calls < all_calls) == (habit == "steady")
