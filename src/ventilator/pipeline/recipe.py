"""One fold's recipe: which breaths and labels each of its networks learns from."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ventilator.models.gaps import GapFiller, Hints
from ventilator.models.lung import Lung
from ventilator.models.network import Model, Network
from ventilator.pipeline.lung_training import train_lung, train_plain_lung
from ventilator.pipeline.made_up import make_up_examples
from ventilator.pipeline.split import Fold
from ventilator.training.examples import Examples, mix_examples
from ventilator.training.loop import Watch, fit_scaling, run_steps

EASY_WEIGHT = 2  # the gap filler draws a breath in proportion to its unrecovered rows and this many more

Recipe = Callable[[Watch], Model]


def train_models(
    fold: Fold,
    obtain: Callable[[str, Recipe], Any],
    find_start: Callable[[str], Network | None] = lambda model: None,
    read_pseudo_labels: Callable[[], np.ndarray | None] = lambda: None,
) -> dict[str, Any]:
    """Those that predict, by name. `obtain` gives a model: by its recipe, or as it was stored earlier."""
    wanted = fold.settings.count_steps()
    plain_lung = None
    if "plain_lung" in wanted and fold.follows_law:
        plain_lung = obtain("plain_lung", lambda watch: train_plain_lung(fold, watch))
    network = obtain(
        "network", lambda watch: train_network(fold, watch, find_start("network"), read_pseudo_labels(), plain_lung)
    )
    models = {"network": network}
    if "filler" in wanted and fold.follows_law:
        models["filler"] = obtain("filler", lambda watch: train_filler(fold, watch, find_start("filler") or network))
    if "lung" in wanted and fold.follows_law:
        models["lung"] = obtain("lung", lambda watch: train_lung(fold, watch, plain_lung, network))
    return models


def train_network(
    fold: Fold, watch: Watch, start: Network | None, pseudo_labels: np.ndarray | None, plain_lung: Lung | None
) -> Network:
    """The plain network: features in, pressure out, on the other folds' labels."""
    examples = fold.examples
    if fold.settings.learn_recovered and fold.follows_law:
        recovered = fold.data.load_recovery("test").to_pressures(fold.window)
        pseudo_labels = recovered if pseudo_labels is None else np.where(np.isnan(recovered), pseudo_labels, recovered)
    if pseudo_labels is not None:
        examples = examples.add(fold.put(fold.test), fold.put(pseudo_labels))
    if plain_lung is not None:
        examples = mix_examples(examples, make_up_examples(plain_lung, fold), fold.settings.lung_share)
    return fit(Network, "network", fold, examples, fold.examples, watch, start)


def train_filler(fold: Fold, watch: Watch, start: Network) -> Network:
    """The gap filler carries on from the network, is shown what was recovered, and is scored on the rest."""
    recovered = Hints.from_recovery(fold.train_recovery, fold.window, torch.device(fold.device))
    examples = replace(fold.examples, recovered=recovered)
    pool = examples.pool
    unrecovered = (recovered.pressure[pool].isnan() & ~examples.pressure[pool].isnan()).sum(dim=1)
    chances = (unrecovered + EASY_WEIGHT).cpu().numpy()
    return fit(GapFiller, "filler", fold, replace(examples, chances=(chances, chances)), examples, watch, start)


def fit(
    kind: type[Network],
    model: str,
    fold: Fold,
    examples: Examples,
    whole: Examples,
    watch: Watch,
    start: Network | None,
) -> Network:
    """`whole` covers every breath of the data set, and the learning curve takes the validation breaths from it."""
    torch.manual_seed(seed := fold.draw_seed(model))
    network = kind(examples.features.shape[-1], fold.settings).to(fold.device)
    if start is None:
        fit_scaling(network, fold.examples)
    else:
        network.load_state_dict(take_fitting(start, network), strict=False)
    if len(fold.validation):
        held_out = replace(whole, pressure=fold.gather_labels(fold.validation), pool=fold.put(fold.validation))
        watch = replace(watch, validation=held_out)
    run_steps(network, examples, fold.settings, fold.settings.count_steps()[model], seed, watch)
    return network


def take_fitting(start: Network, network: Network) -> dict[str, Tensor]:
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    return {name: tensor for name, tensor in start.state_dict().items() if tensor.shape == shapes.get(name)}
