"""Trying a run before it starts: whether it can work, and which options it ignores."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ventilator.models.witness import make_witness_inputs
from ventilator.pipeline.recipe import train_models
from ventilator.pipeline.split import Fold
from ventilator.registry import find_backbone
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Job, Run
from ventilator.runs.spelling import list_options
from ventilator.runs.status import require_receipts
from ventilator.runs.teachers import find_lessons
from ventilator.runs.weights import build_model, load_model
from ventilator.training.examples import Batch
from ventilator.training.loop import Watch
from ventilator.training.loss import compute_loss

FEW_BREATHS = 16
BACKBONE_SETTINGS = ("width", "layers", "wavelet", "wavelet_levels", "attention")


def rehearse(run: Run, data: Dataset, jobs: Sequence[Job], force: bool) -> None:
    """Raises whatever would stop these jobs at their first step."""
    for model in run.settings.count_steps().keys() & {"network", "filler"}:
        untrained = [job for job in jobs if force or not job.read_training(model)]
        for job in untrained:
            for lesson in find_lessons(job, "warm_start", model)[:1]:
                load_model(lesson, model)
            for lesson in find_lessons(job, "pseudo_labels", model)[:1] if model == "network" else ():
                require_receipts(lesson.run)
        if untrained:
            _try_one_pass(run, model)
    if force:  # there is work to lose, so it is worth seconds more
        _try_the_recipes(run, data)


def _try_the_recipes(run: Run, data: Dataset) -> None:
    """One step of each, on a few breaths."""
    settings = replace(run.settings, steps=1, batch_size=4)
    few = np.flatnonzero(data.train.scored_lengths)[:FEW_BREATHS]
    train_models(Fold(data, settings, run.window, 0, 0, few, few, "cpu"), lambda model, recipe: recipe(Watch()))


def _try_one_pass(run: Run, model: str) -> None:
    network = build_model(run, model)
    inputs = make_witness_inputs(network, run.settings.features, run.window)
    real = inputs[1]
    batch = Batch(inputs, torch.full(real.shape, 10.0), real)
    compute_loss(network.head_rule, network(*inputs), batch, run.settings)[0].backward()


def list_ignored_settings(run: Run) -> list[str]:
    """Those that were changed, though the backbone never reads them."""
    unread = {name for name in BACKBONE_SETTINGS if name in list_options(run)}

    class Spy:
        def __getattr__(self, name: str) -> Any:
            unread.discard(name)
            return getattr(run.settings, name)

    if unread:
        with suppress(TypeError):  # a backbone that needs the settings themselves may read anything
            find_backbone(run.settings.backbone).load()(len(run.config["feature_probe"]), Spy())
            return sorted(unread)
    return []
