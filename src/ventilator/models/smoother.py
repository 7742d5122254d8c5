"""Filling gaps with the lung: let it breathe many times through each gap, and keep the paths that fit what is known."""

import zlib
from typing import NamedTuple

import torch
from torch import Tensor

from ventilator.data.law import compute_share
from ventilator.models.lung import Lung, State, list_before, list_pressures_before, make_state, split_features

PARTICLES = 32
LOOKAHEAD = 2  # recovered steps after a gap that still say something about it
BLOCK = 128  # breaths or stretches at a time
BOUND_SOFTNESS = 0.1  # cmH2O
BOUND_DOUBT = 0.05  # noise too can shut the valve
MEAN_SOFTNESS = 0.1  # cmH2O
GUESS_WEIGHT = 0.1  # nats for each expected error that a step lies from the networks' guess


class Evidence(NamedTuple):
    """What is known of some breaths, each (breaths, steps) but for `features`."""

    features: Tensor  # for the lung, with the guess where the pressure is not recovered
    is_gap: Tensor
    is_scored: Tensor
    guess_error: Tensor
    side: Tensor  # like the next two, as in `recovery.clues`
    bound: Tensor
    gap_mean: Tensor
    change: Tensor  # from the step before, where only the shape is known; NaN elsewhere
    dt: Tensor


@torch.no_grad()
def smooth_gaps(lung: Lung, evidence: Evidence) -> Tensor:
    """(2, breaths, steps): in the gaps, the paths' mean pressure and their mean distance from it."""
    result = torch.zeros(2, *evidence.is_gap.shape)
    breath, start, length = _find_stretches(evidence.is_gap, evidence.is_scored)
    states = _breathe_the_guess(lung, evidence.features, breath, start)
    for block in length.argsort(descending=True, stable=True).split(BLOCK) if len(breath) else ():
        offsets = torch.arange(int(length[block[0]]))
        inside = offsets < length[block, None]
        steps = (start[block, None] + offsets).clamp(max=result.shape[2] - 1)
        breaths = breath[block, None].expand_as(steps)
        paths, weights = _follow_stretches(lung, evidence, breaths, steps, inside, states[:, block])
        weights = weights.double()  # so that the order of the sums, which follows their shape, cannot show
        mean = (weights * paths).sum(dim=1)
        spread = (weights * (paths - mean[:, None]).abs()).sum(dim=1)
        result[:, breaths[inside], steps[inside]] = torch.stack([mean[inside], spread[inside]]).float()
    return result


def _find_stretches(is_gap: Tensor, is_scored: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each gap with the steps after it, merged where they meet: their breaths, first steps and lengths."""
    covered = torch.nn.functional.pad(is_gap, (LOOKAHEAD, 0)).unfold(1, LOOKAHEAD + 1, 1).any(dim=-1) & is_scored
    edges = torch.nn.functional.pad(covered.int(), (1, 1)).diff(dim=1)
    breath, start = (edges == 1).nonzero().T
    return breath, start, (edges == -1).nonzero()[:, 1] - start


def _breathe_the_guess(lung: Lung, features: Tensor, breath: Tensor, start: Tensor) -> Tensor:
    """The lung's state before each stretch, (2, stretches, width)."""
    # Padded, since a matrix product's last bits depend on its shape.
    features = torch.nn.functional.pad(features, (0, 0, 0, 0, 0, -len(features) % BLOCK))
    context, u_in, pressure = split_features(features)
    pressures, inputs = list_pressures_before(pressure), list_before(u_in)
    state = make_state(len(features))
    states = torch.stack(make_state(len(breath)))
    for step in range(int(start.max()) if len(start) else 0):
        state = lung.advance(context[:, step], pressures[:, step], inputs[:, step], state)[1]
        begins_next = start == step + 1
        states[:, begins_next] = torch.stack([part[breath[begins_next]] for part in state])
    return states


def _follow_stretches(
    lung: Lung, evidence: Evidence, breaths: Tensor, steps: Tensor, inside: Tensor, states: Tensor
) -> tuple[Tensor, Tensor]:
    """A particle filter over stretches, the longest first. Gives paths, (stretches, PARTICLES, length), and weights."""
    context, u_in, pressure = split_features(evidence.features[breaths[:, 0]])
    own = torch.arange(len(steps))[:, None], steps
    context, inputs, known = context[own], list_before(u_in)[own], pressure[own]
    clues = Evidence(*(part[breaths, steps] for part in evidence))
    in_mean, mean_ends = _weigh_gap_means(clues, inside)

    recent = list_pressures_before(pressure)[own][:, :1].repeat(1, PARTICLES, 1)
    state: State = tuple(part.repeat_interleave(PARTICLES, dim=0) for part in states)
    paths = torch.zeros(len(steps), PARTICLES, steps.shape[1])
    log_weight, off_mean = torch.zeros(2, len(steps), PARTICLES)
    dice = _make_dice(lung)
    for place, count in enumerate(inside.sum(dim=0).tolist()):
        here = slice(count), slice(place, place + 1)
        shared = (part[:count, place].repeat_interleave(PARTICLES, dim=0) for part in (context, inputs))
        state = state[0][: count * PARTICLES], state[1][: count * PARTICLES]
        mixture, state = lung.advance(next(shared), recent[:count].flatten(0, 1), next(shared), state)
        draws = (((torch.randperm(PARTICLES, generator=dice) + 0.5) / PARTICLES).repeat(count) for _ in range(2))
        drawn = mixture.sample(*draws).view(count, PARTICLES)
        is_free = clues.is_gap[here] & clues.change[here].isnan()
        drawn = torch.where(is_free, drawn, recent[:count, :, 0] + clues.change[here])
        now = paths[:count, :, place] = torch.where(clues.is_gap[here], drawn, known[here])
        recent = torch.cat([now[..., None], recent[:count, :, :-1]], dim=-1)
        recent = torch.where(steps[here][..., None] == 0, now[..., None], recent)

        within_bound = ((now - clues.bound[here]) * clues.side[here] / BOUND_SOFTNESS).sigmoid().nan_to_num(1)
        from_guess = (now - known[here]).abs() / clues.guess_error[here]
        in_gap = (BOUND_DOUBT + within_bound).log() - GUESS_WEIGHT * from_guess
        likelihood = mixture.compute_log_probability(now.flatten()).view_as(now)
        log_weight[:count] += torch.where(is_free, in_gap, likelihood)
        off_mean[:count] += in_mean[here] * (now - clues.gap_mean[here].nan_to_num())
        log_weight[:count] -= torch.where(mean_ends[here], 2 * (off_mean[:count] / MEAN_SOFTNESS).square().log1p(), 0)
        off_mean[:count].masked_fill_(mean_ends[here], 0)

        survivors = _resample(log_weight[:count])
        state = state[0][survivors], state[1][survivors]
        for part in (recent, paths, off_mean):
            part[:count] = part[:count].flatten(0, 1)[survivors].view_as(part[:count])
    return paths, log_weight.softmax(dim=1)[..., None]


def _make_dice(lung: Lung) -> torch.Generator:
    """The same for every stretch, so that none depends on its company; but each lung's own, so that folds average."""
    return torch.Generator().manual_seed(zlib.crc32(lung.lstm.all_weights[0][-1].detach().numpy().data))


def _weigh_gap_means(clues: Evidence, inside: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's share in its gap's mean, as the integral weighs it, and whether it is that gap's last."""
    counted = clues.is_gap & inside & ~clues.gap_mean.isnan()
    share = compute_share(clues.dt)
    gain = torch.where(counted, share / (1 - share).cumprod(dim=1), 0)
    same_gap = (clues.gap_mean[:, :, None] == clues.gap_mean[:, None]) & counted[:, None]
    total = (same_gap * gain[:, None]).double().sum(dim=-1).float()
    return gain / total.clamp(min=1e-9), counted & ~same_gap.triu(1).any(dim=-1)


def _resample(log_weight: Tensor) -> Tensor:
    """Where few paths carry the weight, they replace the others and the weights are reset. Gives flat places."""
    weights = log_weight.softmax(dim=1)
    is_thin = 1 / weights.square().sum(dim=1, keepdim=True) < PARTICLES / 2
    every = torch.arange(PARTICLES)
    marks = ((every + 0.5) / PARTICLES).repeat(len(weights), 1)
    chosen = torch.searchsorted(weights.cumsum(dim=1), marks).clamp(max=PARTICLES - 1)
    log_weight.masked_fill_(is_thin, 0)
    return (torch.where(is_thin, chosen, every) + PARTICLES * torch.arange(len(weights))[:, None]).flatten()
