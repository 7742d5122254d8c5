import itertools
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ventilator.data.predictions import Predictions, Source
from ventilator.errors import OutOfTime, UserError
from ventilator.jobs import timing
from ventilator.models.heads import Point
from ventilator.models.network import Network, Output, pull_to_target
from ventilator.pipeline.ensemble import combine
from ventilator.runs.folder import Run
from ventilator.settings import Settings, choose_preset
from ventilator.training import loop
from ventilator.training.batches import draw_batches, draw_epochs
from ventilator.training.examples import Batch, Examples, mix_examples
from ventilator.training.loop import Watch, run_steps
from ventilator.training.loss import compute_loss
from ventilator.training.optimizer import NEWTON_SCHULZ, Muon, orthogonalise

# Dropout, batch statistics and mixup: every kind of state that a checkpoint must carry.
SETTINGS = Settings(backbone="cnn-lstm", width=12, batch_size=4, mixup=0.5)


def start():
    torch.manual_seed(0)
    features = torch.randn(10, 32, 3)
    examples = Examples(features, torch.ones(10, 32, dtype=torch.bool), features.sum(dim=-1), torch.arange(10))
    return Network(3, SETTINGS), examples


def test_the_loss_is_the_mae_of_scored_rows():
    scored = torch.tensor([[True, True, False], [True, False, False]])
    predicted = torch.tensor([[1.0, -2.0, torch.nan], [6.0, 99.0, torch.inf]])
    batch = Batch((), torch.zeros(2, 3), scored)
    assert compute_loss(Point(), Output(predicted, None, torch.empty(0)), batch, Settings(extra_targets=0)) == (3, 3)


@pytest.mark.parametrize("steps", [32, 80])
@pytest.mark.parametrize(("plateau", "direction"), [(19, 1), (21, -1), (29, 1), (31, -1)])
def test_an_untrained_pull_reads_the_target_where_the_pressure_has_settled(steps, plateau, direction):
    pressure = torch.full((1, steps), 6.0)
    pressure[:, 12:45] = plateau
    pulled = pull_to_target(pressure, torch.zeros(1, steps, 3), torch.ones(1, steps, dtype=torch.bool))
    assert (direction * (pulled - pressure) > 0.1).all()


def test_extra_targets_are_the_changes_between_scored_rows():
    pressure, scored = torch.arange(8.0)[None] ** 2, torch.arange(8)[None] < 6
    changes = torch.stack([pressure - pressure.roll(lag) for lag in (1, 2, 3, 4)], dim=-1)
    changes[:, 6:] = 1e6
    batch = Batch((), pressure, scored)
    assert compute_loss(Point(), Output(pressure, None, changes), batch, Settings(extra_targets=2))[0] == 0
    assert compute_loss(Point(), Output(pressure, None, changes + 1), batch, Settings(extra_targets=2))[0] == 2


def test_mixup_mixes_inputs_and_labels_alike():
    _, examples = start()
    batch = examples.make_batch(examples.pool, mixup=1.0)
    assert not torch.equal(batch.inputs[0], examples.features)
    torch.testing.assert_close(batch.pressure, batch.inputs[0].sum(dim=-1))


@pytest.mark.parametrize("shape", [(3, 40, 16), (2, 16, 40)])
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_muons_updates_are_nearly_orthogonal(shape, precision):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(shape) * torch.logspace(0, 1, shape[-1]), precision))
    assert 0.6 < values.min() <= values.max() < 1.35


def test_the_target_loss_counts_only_known_targets():
    pressure, scored = torch.full((2, 3), 12.0), torch.ones(2, 3, dtype=torch.bool)
    output = Output(pressure, None, None, to_target=torch.full((2, 3), 5.0))
    batch = Batch((), pressure, scored, target=torch.tensor([[20.0], [0.0]]))
    assert compute_loss(Point(), output, batch, Settings(extra_targets=0, target_loss=0.5))[0] == 1.5


def test_the_made_up_share_falls_to_half_and_resumes_anywhere():
    _, real = start()
    mixed = mix_examples(real, replace(real, pool=real.pool[:7]), share=0.8)
    batches = torch.stack(list(draw_batches(mixed, 16, 0, range(1000))))
    made_up = (batches >= 10).float()
    assert (made_up[:100].mean(), made_up[-100:].mean()) == pytest.approx((0.78, 0.42), abs=0.04)
    assert torch.equal(torch.stack(list(draw_batches(mixed, 16, 0, range(990, 1000)))), batches[990:])


def test_muon_matches_a_plain_reference():
    torch.manual_seed(0)
    shapes, rate, decay = [(12, 20), (12, 20), (30, 10)], 0.05, 0.1
    ours = [torch.nn.Parameter(torch.randn(shape, dtype=torch.float64)) for shape in shapes]
    plain = [matrix.detach().clone() for matrix in ours]
    momenta = [torch.zeros_like(matrix) for matrix in plain]
    muon = Muon(ours, decay)
    for group in muon.param_groups:
        group["lr"] = rate
    for _ in range(3):
        for number, matrix in enumerate(ours):
            matrix.grad = torch.randn_like(matrix)
            momenta[number] = 0.9 * momenta[number] + matrix.grad
            left, values, right = torch.linalg.svd(matrix.grad + 0.9 * momenta[number], full_matrices=False)
            values = values / values.norm(p=4)
            for linear, cubic, quintic in NEWTON_SCHULZ:
                values = linear * values + cubic * values**3 + quintic * values**5
            step = 0.2 * max(matrix.shape) ** 0.5 * (left * values) @ right
            plain[number] = plain[number] * (1 - rate * decay) - rate * step
        muon.step()
    torch.testing.assert_close([matrix.detach() for matrix in ours], plain)


@given(st.integers(1, 20), st.integers(1, 25), st.integers(0, 30))
def test_batches_can_start_at_any_step(count, size, first):
    pool = torch.arange(count) * 2
    whole = [batch.tolist() for batch in itertools.islice(draw_epochs(pool, size, 1, 0), first + 5)]
    assert [batch.tolist() for batch in itertools.islice(draw_epochs(pool, size, 1, first), 5)] == whole[first:]
    assert all(len(set(batch) & set(pool.tolist())) == min(size, count) for batch in whole)


@pytest.mark.parametrize(
    "damage", [None, lambda content: content[:-100], lambda content: content[:-9000] + bytes(9000)]
)
def test_stopping_at_every_chance_gives_the_same_weights(tmp_path, damage):
    unbroken, examples = start()
    run_steps(unbroken, examples, SETTINGS, 30, seed=0)
    reached = []
    for stop in itertools.count():
        network, examples = start()
        try:
            run_steps(
                network,
                examples,
                SETTINGS,
                30,
                0,
                Watch(tmp_path / "n", examples, lambda step, _: reached.append(step), deadline=0),
            )
            break
        except OutOfTime:
            if damage and stop == 4:
                latest = max(tmp_path.iterdir(), key=lambda path: path.stat().st_mtime_ns)
                latest.write_bytes(damage(latest.read_bytes()))
    assert len(reached) == loop.HISTORY_POINTS + bool(damage)  # a damaged checkpoint costs one interval
    assert all(torch.equal(tensor, network.state_dict()[name]) for name, tensor in unbroken.state_dict().items())


def test_a_diverging_loss_stops_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    network, examples = start()

    def spoil(step, history):
        if step == 6:
            examples.features[:] = torch.nan

    with pytest.raises(UserError, match="stopped being finite"):
        run_steps(network, examples, SETTINGS, 24, 0, Watch(tmp_path / "n", report=spoil))
    reached = []
    run_steps(*start(), SETTINGS, 24, 0, Watch(tmp_path / "n", report=lambda step, _: reached.append(step)))
    assert reached[0] == 8


def test_the_time_estimate_ignores_slow_first_steps_and_cuts_a_slow_trial_short(root, monkeypatch):
    def time_a_step(seconds):
        return timing._time_a_step(
            [{"step": 5 * (i + 1), "seconds": sum(seconds[: i + 1])} for i in range(len(seconds))]
        )

    assert time_a_step([90, 70, 40] + [10] * 9) == time_a_step([10]) == 2
    reports = []

    def take_slow_steps(network, examples, settings, steps, seed, watch=None):
        for step in range(1, steps + 1) if watch else ():
            watch.history.append({"step": step, "seconds": 7.0 * step})
            reports.append(step)
            if time.time() + 7.0 * step > watch.deadline:
                raise OutOfTime

    monkeypatch.setattr(timing, "run_steps", take_slow_steps)
    assert timing.guess_cost(Run(root / "outputs/base"), "cpu").a_step["network"] == 7
    assert reports == [1]


def test_a_jobs_time_is_the_sum_of_its_parts(root):
    run = Run(root / "outputs/base")  # two folds of 60 breaths, 20 test breaths, 8 steps of 8 breaths
    nothing = timing.JobCost({}, a_prediction=0, a_made_up_breath=0, fixed=0)
    assert replace(nothing, a_prediction=2, fixed=3).add_up(run) == 2 * (20 + 30) + 3
    curve_steps = loop.HISTORY_POINTS * timing.FORWARD_SHARE * 30 / 8
    assert replace(nothing, a_step={"network": 10}).add_up(run) == pytest.approx(10 * (8 + curve_steps))


def member(values, ids=(1, 2), source=Source.NETWORK):
    values = np.array(values, np.float32)
    return replace(Predictions.from_network(np.array(ids), values, values, True), source=np.full(2, source, np.int8))


def test_members_are_joined_by_id_and_an_even_median_is_the_middle():
    members = [member([1, 10]), member([20, 2], ids=(2, 1)), member([4, 40]), member([9, 90])]
    assert combine(members, "median").pressure.tolist() == [3, 30]
    assert combine(members, "mean").pressure.tolist() == [4, 40]
    with pytest.raises(UserError, match="lack"):
        combine([members[0], member([1, 2], ids=(1, 3))], "mean")


def test_a_recovered_value_overrules_and_only_grid_labels_snap():
    combined = combine([member([1, 1]), member([7, 7], source=Source.RECOVERED_WITH_MODEL), member([1, 1])], "median")
    assert (combined.pressure.tolist(), combined.network.tolist()) == ([7, 7], [1, 1])
    disputed = combine([member([level] * 2, source=Source.RECOVERED_WITH_MODEL) for level in (9, 7, 7)], "median")
    assert (disputed.pressure.tolist(), disputed.source.tolist()) == ([7, 7], [Source.GAP_FILLER] * 2)
    assert replace(combined, on_grid=np.array([True, False])).finish() == pytest.approx([7.0326282, 7])


def test_the_default_preset_follows_the_data_and_the_device():
    assert [choose_preset(75_450, gpu) for gpu in (False, True)] == [("laptop", 1), ("gold", 1)]
    assert choose_preset(15_090, False) == ("laptop", 0.2)
    assert choose_preset(500, True) == ("quick", 0.25)
