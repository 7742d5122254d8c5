import numpy as np
import pytest

from ventilator.pipeline.verdict import Contender, average, judge

BREATHS = 500
ROWS = np.full(BREATHS, 30)
FOLDS = np.arange(BREATHS) % 5


def train(random, luck, gain=0.0, seeds=1, folds=5):
    """Made-up errors around 0.5: each breath has its own luck, and so has each model as a whole."""
    models = 0.5 - gain + random.normal(0, 0.1, (seeds, BREATHS)) + random.normal(0, luck, (seeds, 5))[:, FOLDS]
    errors = np.where(folds > FOLDS, 30 * models, np.nan)
    return Contender(errors.mean(axis=0), np.full(BREATHS, seeds), FOLDS, list(errors) if seeds > 1 else [])


def count_winners(luck, gain=0.0, **options):
    random = np.random.default_rng(0)
    verdicts = [judge(train(random, luck, **options), train(random, luck, gain, **options), ROWS) for _ in range(300)]
    return np.mean([verdict.high < 0 or verdict.low > 0 for verdict in verdicts])


def test_whole_breaths_are_the_units():
    per_breath = np.random.default_rng(0).normal(0.5, 1, BREATHS)
    assert average(30 * per_breath, ROWS) == pytest.approx((per_breath.mean(), per_breath.var(ddof=1) / BREATHS))


@pytest.mark.parametrize(("luck", "options"), [(0.008, {}), (0.008, {"folds": 1}), (0.03, {"seeds": 3})])
def test_seeds_alone_seldom_make_a_winner(luck, options):
    assert 0.01 < count_winners(luck, **options) < 0.1


def test_a_real_gain_is_found():
    assert count_winners(0.008, gain=0.03) > 0.85


def test_the_seeds_that_are_advised_settle_an_open_case():
    random = np.random.default_rng(1)
    first, second = train(random, 0.008), train(random, 0.008)
    second.errors[:] += (first.errors - second.errors).mean() - 30 * 0.01
    verdict = judge(first, second, ROWS)
    assert verdict.low < 0 < verdict.high
    assert 0.65 < count_winners(0.008, gain=0.01, seeds=verdict.seeds_needed) < 0.95
