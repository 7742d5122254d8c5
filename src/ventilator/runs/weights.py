"""A job's trained models on disk. Weights are only handed to code that behaves like the code that saved them."""

from typing import Any

import torch

from ventilator.models.gaps import GapFiller
from ventilator.models.lung import Lung
from ventilator.models.network import Model, Network
from ventilator.models.witness import take_testimony, testimonies_agree
from ventilator.runs.code import features_behave_the_same, refuse_other_code, require_plugins
from ventilator.runs.folder import Job, Run
from ventilator.training.checkpoints import load_tensors, save_tensors

LUNGS = ("lung", "plain_lung")


def build_model(run: Run, model: str) -> Any:
    if model in LUNGS:
        return Lung()
    return (GapFiller if model == "filler" else Network)(len(run.config["feature_probe"]), run.settings)


def save_model(job: Job, model: str, network: Model, on_grid: bool) -> None:
    testimony = take_testimony(network.cpu(), job.run.settings.features, job.run.window)
    save_tensors(job.locate_weights(model), network.state_dict(), {"on_grid": on_grid, "testimony": testimony})


def load_model(job: Job, model: str) -> tuple[Any, bool]:
    """On the CPU, and whether its labels lay on the grid."""
    run = job.run
    is_lung = model in LUNGS  # it has its own inputs, and no part that a plugin could replace
    if not is_lung:
        require_plugins(run)
    tensors, notes = load_tensors(job.locate_weights(model))
    with torch.random.fork_rng(devices=[]):
        network = build_model(run, model).eval()
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    if (is_lung or features_behave_the_same(run)) and shapes == {
        name: tensor.shape for name, tensor in tensors.items()
    }:
        network.load_state_dict(tensors)
        then = notes.get("testimony")  # format 1 has none
        if not then or testimonies_agree(then, take_testimony(network, run.settings.features, run.window)):
            return network, notes["on_grid"]
    raise refuse_other_code(run, "its weights would predict something else")
