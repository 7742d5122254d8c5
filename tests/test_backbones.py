import numpy as np
import pytest
import pywt
import torch
from helpers import TINY, fail, read_json, simulate, succeed
from hypothesis import given
from hypothesis import strategies as st

from ventilator.data.features import compute_features
from ventilator.models.deepmc import PositionAttention, ScaleAttention
from ventilator.models.hybrid import SelfAttention
from ventilator.models.layers import StepConv
from ventilator.models.network import Network
from ventilator.models.wavelets import decompose
from ventilator.registry import BACKBONES
from ventilator.settings import resolve_settings
from ventilator.training.checkpoints import load_tensors, save_tensors
from ventilator.training.examples import Examples
from ventilator.training.loop import fit_scaling, measure_mae, run_steps

every_backbone = pytest.mark.parametrize("backbone", BACKBONES)


def build(backbone, columns, seed=0, **overrides):
    torch.manual_seed(seed)
    settings = resolve_settings("quick", {"backbone": backbone, "width": 32, "layers": 2, **overrides})
    return Network(columns, settings), settings


def draw(batch, steps, columns):
    real = torch.ones(batch, steps, dtype=torch.bool)
    real[0, steps - 2 :] = False
    return torch.randn(batch, steps, columns), real


@every_backbone
@pytest.mark.parametrize(("steps", "columns"), [(32, 5), (45, 1), (80, 23)])
def test_length_is_kept_and_every_parameter_learns(backbone, steps, columns):
    network, _ = build(backbone, columns)
    output = network(*draw(3, steps, columns))
    assert output.centre.shape == (3, steps)
    (output.centre.square().sum() + output.changes.square().sum() + output.log_error.sum()).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []


@every_backbone
def test_a_prediction_is_the_same_alone_in_a_batch_and_after_reloading(backbone, tmp_path):
    network, _ = build(backbone, 7)
    features, real = draw(6, 32, 7)
    network(features, real)  # moves the batch statistics
    together = network.eval()(features, real).centre
    alone = torch.cat([network(features[[i]], real[[i]]).centre for i in range(6)])
    torch.testing.assert_close(alone, together, atol=1e-5, rtol=1e-5)
    save_tensors(tmp_path / "weights", network.state_dict())
    other, _ = build(backbone, 7, seed=1)
    other.load_state_dict(load_tensors(tmp_path / "weights")[0])
    assert torch.equal(other.eval()(features, real).centre, together)


@every_backbone
def test_a_few_breaths_can_be_overfitted(backbone):
    breaths, every = simulate(4, seed=0), np.arange(4)
    rows, scored = breaths.locate_scored(every, 32)
    features = torch.from_numpy(compute_features(breaths, every, 32, ["starter", "clock", "lags", "volume"]))
    labels = torch.from_numpy(np.where(scored, breaths.pressure[rows], np.nan)).float()
    examples = Examples(features, torch.ones(4, 32, dtype=torch.bool), labels, torch.arange(4))
    network, settings = build(backbone, features.shape[-1], optimizer="adamw", learning_rate=0.005)
    fit_scaling(network, examples)
    before = measure_mae(network, examples)
    run_steps(network, examples, settings, 150, seed=0)
    assert measure_mae(network, examples) < 0.12 * before


@pytest.mark.parametrize("backbone", sorted(BACKBONES.keys() - {"bilstm"}))
def test_every_stage_takes_every_backbone(backbone, data, root):
    succeed("train", "--input", data, "--name", "other", "--backbone", backbone, *TINY, "--steps", 2)
    succeed("ensemble", "--name", "other")
    succeed("predict", "--name", "other", "--test", data / "test.csv", "--out", "again.csv")
    assert (root / "again.csv").read_bytes() == (root / "outputs/other/submission.csv").read_bytes()
    assert read_json("outputs/other/config.json")["settings"]["backbone"] == backbone


@given(st.sampled_from([("db1", 5), ("db2", 3), ("sym4", 2), ("bior2.2", 2)]), st.integers(32, 81))
def test_the_decomposition_is_pywavelets_own(choice, steps):
    wavelet, levels = choice
    signal = np.random.default_rng(steps).normal(size=steps)
    scales = decompose(torch.from_numpy(signal)[None, :, None], wavelet, levels)[:, 0, :, 0]
    for level in range(1, levels + 1):
        smooth, *details = pywt.wavedec(signal, wavelet, "symmetric", level)
        expected = pywt.waverec([smooth, *map(np.zeros_like, details)], wavelet, "symmetric")[:steps]
        np.testing.assert_allclose(scales[level - 1], expected, atol=1e-12)
    assert (scales.diff(dim=0).abs().amax(dim=1) > 0.01).all()


def test_attention_weights_sum_to_one_and_skip_padding():
    x, real = draw(3, 40, 8)
    for weights in (PositionAttention(8, 8).weigh(x, x, real), SelfAttention(8).weigh(x, real)):
        torch.testing.assert_close(weights.sum(dim=-1), torch.ones(weights.shape[:-1]))
        assert not weights[0, ..., -2:].any()
    by_scale = ScaleAttention(8, 4).weigh(x, torch.randn(5, 3, 40, 4))
    torch.testing.assert_close(by_scale.sum(dim=0), torch.ones(3, 40, 1))
    assert by_scale.std(dim=0).min() > 0


def test_the_convolution_is_torchs_own():
    conv, x = StepConv(3, 5, 4), torch.randn(2, 11, 3)
    kernel = conv.linear.weight.view(5, 4, 3).mT
    expected = torch.nn.functional.conv1d(torch.nn.functional.pad(x.mT, (1, 2)), kernel, conv.linear.bias).mT
    torch.testing.assert_close(conv(x), expected)


def test_the_baseline_is_the_starters_network():
    network = Network(5, resolve_settings("baseline", {}))
    dense = sum((inputs + 1) * outputs for inputs, outputs in [(5, 128), (128, 256), (512, 256), (256, 1)])
    assert sum(p.numel() for p in network.parameters()) == dense + 2 * 4 * 256 * (256 + 256 + 2)


@pytest.mark.parametrize(
    ("options", "choices"),
    [
        (["--backbone", "gru"], "bilstm, plain-lstm, cnn"),
        (["--backbone", "deepmc", "--wavelet", "db0"], "haar"),
        (["--backbone", "deepmc", "--wavelet-levels", 6], "from 0 to 5"),
        (["--preset", "fast"], "quick, laptop"),
        (["--features", "magic"], "starter"),
        (["--device", "tpu"], "cpu, cuda"),
        (["--steps", 0], "from 1"),
    ],
)
def test_a_wrong_choice_lists_the_right_ones(data, tmp_path, options, choices):
    assert choices in fail("train", "--input", data, "--root", tmp_path, *options)
