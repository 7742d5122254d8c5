"""The GPU's code, as far as a CPU can take it."""

import os

import pytest
import torch

from ventilator.errors import UserError
from ventilator.models.gaps import GapFiller, Hints
from ventilator.models.lung import CONTEXT_COLUMNS, Lung
from ventilator.models.network import Network
from ventilator.registry import BACKBONES, HEADS
from ventilator.settings import Settings
from ventilator.training import devices, loop
from ventilator.training.examples import Examples
from ventilator.training.loss import compute_loss
from ventilator.training.optimizer import Muon


def make_examples(columns, device="cpu"):
    torch.manual_seed(0)
    features = torch.rand(8, 32, columns)
    real, target = torch.ones(8, 32, dtype=torch.bool), torch.full((8,), 20.0)
    return Examples(features, real, 9 * features[..., 0], torch.arange(8), target=target).to(device)


@pytest.mark.parametrize("part", [*BACKBONES, *HEADS, "filler", "lung"])
def test_no_tensor_is_left_on_the_cpu(part):
    chosen = {"backbone": part} if part in BACKBONES else {"head": part} if part in HEADS else {}
    settings = Settings(width=8, layers=1, **chosen)
    examples = make_examples(CONTEXT_COLUMNS + 2, "meta")
    model = Lung() if part == "lung" else (GapFiller if part == "filler" else Network)(CONTEXT_COLUMNS + 2, settings)
    if part == "filler":
        clues = (torch.zeros(shape, device="meta") for shape in ((8, 32), (8, 3), (8, 32, 3)))
        examples = Examples(**vars(examples) | {"recovered": Hints(*clues)})
    batch = examples.make_batch(examples.pool, augment=True, mixup=0.5)
    settings = Settings(extra_targets=0) if part == "lung" else settings
    compute_loss(model.head_rule, model.to("meta")(*batch.inputs), batch, settings)[0].backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


def test_float16_with_the_scaler_learns(monkeypatch):
    for module in (devices, loop):
        monkeypatch.setattr(module, "uses_mixed_precision", lambda device: True)
    examples, settings = make_examples(3), Settings(backbone="cnn", width=12, target_loss=0)
    network = Network(3, settings)
    kinds = set()
    network.backbone.register_forward_hook(lambda _, inputs, output: kinds.add(output.dtype))
    loop.fit_scaling(network, examples)
    history = loop.run_steps(network, examples, settings, 120, seed=0)
    assert kinds == {torch.float16}
    assert history[-1]["train"] < 0.3 * history[0]["train"]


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
