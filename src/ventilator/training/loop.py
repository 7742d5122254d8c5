"""The one training loop, for every backbone, the gap filler and the lung."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from ventilator.errors import Diverged, OutOfTime
from ventilator.models.network import Model, Network
from ventilator.settings import Settings
from ventilator.training.batches import draw_batches
from ventilator.training.checkpoints import Checkpoints
from ventilator.training.devices import autocast, choose_precision
from ventilator.training.examples import Examples
from ventilator.training.loss import compute_loss
from ventilator.training.optimizer import compute_learning_rate, make_optimizers, set_learning_rate
from ventilator.training.replay import Replay

CHECKPOINT_SECONDS = 20.0
REPORT_SECONDS = 1.0
HISTORY_POINTS = 12
SCALING_BREATHS = 4096
VALIDATION_BREATHS = 512  # for the learning curve only

History = list[dict[str, float | None]]


@dataclass(frozen=True)
class Watch:
    """How a training is followed from outside. None of it changes the weights."""

    checkpoint_stem: Path | None = None
    validation: Examples | None = None
    report: Callable[[int, History], object] = lambda step, history: None
    deadline: float = math.inf  # Unix time
    origin: str = ""  # only checkpoints with the same are resumed
    history: History = field(default_factory=list)  # the loop fills it


def fit_scaling(network: Network, examples: Examples) -> None:
    sample = examples.pool[:: math.ceil(len(examples.pool) / SCALING_BREATHS)]
    labels = examples.pressure[examples.pool]
    network.fit_scaling(examples.features[sample], labels[~labels.isnan()])


def run_steps(
    network: Model, examples: Examples, settings: Settings, steps: int, seed: int, watch: Watch | None = None
) -> History:
    """Train in place, from the latest checkpoint if there is one. The last step's weights are the result."""
    watch = watch or Watch()
    device = examples.features.device
    precision = choose_precision(device, settings)
    optimizers = make_optimizers(network, settings, precision)
    scaler = torch.amp.GradScaler("cuda" if device.type == "cuda" else "cpu", enabled=precision == torch.float16)
    checkpoints = watch.checkpoint_stem and Checkpoints(watch.checkpoint_stem, watch.origin, network, optimizers)
    notes = checkpoints.restore() if checkpoints else None
    notes = notes or {"step": 0, "seconds": 0.0, "history": [], "recent": [0.0, 0.0], "scaler": scaler.state_dict()}
    if notes["scaler"]:
        scaler.load_state_dict(notes["scaler"])
    history = watch.history
    history[:] = notes["history"]
    recent = torch.tensor(notes["recent"], device=device)  # summed MAE and steps since the last history point
    milestones = {math.ceil(steps * point / HISTORY_POINTS) for point in range(1, HISTORY_POINTS + 1)}
    last_report = last_save = time.monotonic()
    began = last_save - notes["seconds"]

    def learn(chosen: Tensor) -> None:
        batch = examples.make_batch(chosen, augment=True, mixup=settings.mixup)
        with autocast(device, precision):
            output = network(*batch.inputs)
        loss, mae = compute_loss(network.head_rule, output, batch, settings)
        network.zero_grad()
        scaler.scale(loss).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        recent[0].add_(mae)
        recent[1].add_(1)

    network.train()
    take_step = Replay(learn, network) if device.type == "cuda" and settings.cuda_graph else learn
    batches = draw_batches(examples, settings.batch_size, seed, range(notes["step"], steps))
    for step in range(notes["step"], steps):
        set_learning_rate(optimizers, compute_learning_rate(step, steps, settings))
        take_step(next(batches))

        done = step + 1
        now = time.monotonic()
        if done not in milestones and now - last_report < REPORT_SECONDS:
            continue  # what follows makes a GPU wait
        last_report = now
        _require_finite(network, recent, done)
        if done in milestones:
            validation_mae = measure_mae(network, watch.validation) if watch.validation else None
            train_mae = float(recent[0] / recent[1])
            history.append({"step": done, "seconds": now - began, "train": train_mae, "validation": validation_mae})
            recent.zero_()
        out_of_time = time.time() > watch.deadline
        if checkpoints and (out_of_time or now - last_save > CHECKPOINT_SECONDS):
            progress = {"step": done, "seconds": now - began, "history": history}
            checkpoints.save(progress | {"recent": recent.tolist(), "scaler": scaler.state_dict()})
            last_save = now
        watch.report(done, history)
        if out_of_time:
            raise OutOfTime
    network.eval()
    return history


@torch.no_grad()
def measure_mae(network: Model, examples: Examples) -> float:
    was_training = network.training
    network.eval()
    errors = []
    for chosen in examples.pool[:VALIDATION_BREATHS].split(64):
        batch = examples.make_batch(chosen)
        errors.append((network.predict(*batch.inputs)[0] - batch.pressure)[batch.scored].abs())
    network.train(was_training)
    return float(torch.cat(errors).mean().nan_to_num())


def _require_finite(network: Model, recent: Tensor, step: int) -> None:
    if not torch.stack([recent[0], *(parameter.detach().sum() for parameter in network.parameters())]).isfinite().all():
        raise Diverged(
            f"The loss stopped being finite by step {step}. The last good checkpoint is kept. "
            "Start a new run with a lower --learning-rate."
        )
