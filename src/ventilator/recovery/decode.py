"""Decoding a breath: its setting, then every step that some equation pins down."""

import math

import numpy as np

from ventilator.data.grid import GRID_STEP, LEVEL_COUNT, LOWEST_PRESSURE
from ventilator.data.law import REST_TARGET, RISE_TIME, TICK
from ventilator.recovery.compiled import inner
from ventilator.recovery.equations import (
    AHEAD,
    BACK,
    FINE_TIME,
    FIRST_STEP,
    NO_SEARCH,
    NO_START,
    OBSERVED,
    UNEXPLAINED,
    UNKNOWN,
    Control,
    Puzzle,
    compute_integral,
    compute_slack,
    find_observed,
    record_if_sure,
    solve_link,
)
from ventilator.recovery.gains import find_setting
from ventilator.recovery.lines import (
    PAIR_BUDGET,
    Line,
    assume_line,
    find_bare_line,
    find_hidden_line,
    follow_line,
    is_possible,
    make_silence,
)
from ventilator.recovery.oscillation import explain_quiet_runs, vouch_for_oscillation
from ventilator.recovery.precision import TOO_COARSE
from ventilator.recovery.search import MAX_CHANCE
from ventilator.recovery.vouching import vouch_along_line, vouch_for_line, vouch_for_setting

MAX_LINES = 5  # silence and a triangle's two sides, with room to find one twice
FINE = 1e-11  # the slack of a file that has all its digits


@inner
def decode_breath(breath: Puzzle, budget: int) -> Control:
    """Fill in `breath.level`. `budget` caps the combinations that one search may list."""
    lines = [make_silence()]
    if not is_decodable(breath):
        return Control(0.0, 0.0, 0.0)
    setting = _seek_setting(breath, lines[0])
    if setting.target:
        follow_line(breath, setting, lines[0], PAIR_BUDGET)
    for start in range(len(breath.u)):
        line = find_bare_line(breath, start)
        if line.slope and len(lines) < MAX_LINES:
            lines.append(line)
            follow_line(breath, setting, line, NO_SEARCH)  # sets the bare steps aside, with or without a setting
            if not setting.target:
                setting = _seek_setting(breath, line)
    if not setting.target:
        return setting

    # Every finding narrows the other searches, so go back to the cheap ones after each.
    effort = PAIR_BUDGET
    findings = _count_findings(breath)
    while True:
        _search_once(breath, setting, lines, effort)
        if effort == budget and _measure_slack(breath) > FINE:
            _vouch(breath, setting, lines)
        earlier = findings
        findings = _count_findings(breath)
        if findings == earlier and effort == budget:
            break
        effort = budget if findings == earlier else PAIR_BUDGET
    for line in lines:
        _decode_first_step(breath, setting, line)
    return setting


@inner
def _measure_slack(breath: Puzzle) -> float:
    return float(breath.slack.max() + breath.time_slack)


@inner
def is_decodable(breath: Puzzle) -> bool:
    return _measure_slack(breath) < TOO_COARSE


@inner
def _seek_setting(breath: Puzzle, line: Line) -> Control:
    slack = _measure_slack(breath)
    setting = Control(0.0, 0.0, 0.0)
    if slack > FINE:
        setting = vouch_for_setting(breath, line)
    if not setting.target and breath.time_slack < FINE_TIME:
        setting = find_setting(breath, line)
    if not setting.target and slack > FINE and not line.slope:
        setting = vouch_for_oscillation(breath)
    return setting


@inner
def _vouch(breath: Puzzle, setting: Control, lines: list[Line]) -> None:
    explain_quiet_runs(breath, setting)
    for line in lines:
        vouch_along_line(breath, setting, line)
    if breath.time_slack >= FINE_TIME:  # then too many false lines fit
        return
    for direction in (AHEAD, BACK):
        for anchor in np.arange(len(breath.u))[::direction]:
            line = vouch_for_line(breath, setting, anchor, direction)
            if line.slope and len(lines) < MAX_LINES:
                lines.append(line)


@inner
def _count_findings(breath: Puzzle) -> int:
    count = 0
    for step in range(len(breath.u)):
        if breath.level[step] != UNKNOWN:
            count += 1
        if breath.state[step] != UNEXPLAINED:
            count += 1
    return count


@inner
def _search_once(breath: Puzzle, setting: Control, lines: list[Line], budget: int) -> None:
    for line in lines:
        follow_line(breath, setting, line, budget)
    for step in range(len(breath.u)):
        for known in range(len(lines)):
            line = find_hidden_line(breath, setting, step, lines[known], budget)
            if line.slope and len(lines) < MAX_LINES:
                lines.append(line)
                follow_line(breath, setting, line, PAIR_BUDGET)
    # The integral on both sides of a gap gives one equation for all that lies between, clipped or noisy.
    for step in range(len(breath.u)):
        anchor = find_observed(breath, step, BACK)
        if breath.state[step] == OBSERVED and anchor != UNKNOWN:
            record_if_sure(breath, solve_link(breath, setting, anchor, step, budget))
    # A recording's first breath starts with no integral at all, which gives an equation for its first gap.
    first = find_observed(breath, FIRST_STEP, AHEAD)
    if first != UNKNOWN and setting.ki and breath.state[0] != OBSERVED:
        record_if_sure(breath, solve_link(breath, setting, NO_START, first, budget))


@inner
def _decode_first_step(breath: Puzzle, setting: Control, line: Line) -> None:
    """Without the phase, find the one pressure for which the rising target falls on a tick of the rig's clock."""
    anchor = find_observed(breath, FIRST_STEP, AHEAD)
    is_wanted = setting.kp and breath.state[0] == UNEXPLAINED and breath.level[0] == UNKNOWN
    if anchor == UNKNOWN or not is_wanted or not is_possible(breath, line, FIRST_STEP):
        return
    assume_line(breath, line, FIRST_STEP)
    error = (breath.u[0] - breath.noise[0] - compute_integral(breath, setting, anchor, FIRST_STEP)) / setting.kp
    slack = (compute_slack(breath, setting, anchor) + breath.noise_slack[anchor]) * (1 + 1 / breath.decay[anchor])
    slack = (slack + breath.slack[0] + breath.noise_slack[0]) / setting.kp
    rise = setting.target - REST_TARGET
    tick = rise * TICK / RISE_TIME  # cmH2O
    on_tick_is_proof = 2 * slack / tick * rise / GRID_STEP < MAX_CHANCE
    if math.isnan(error) or 2 * slack / GRID_STEP >= MAX_CHANCE:
        return
    hits = 0
    found = UNKNOWN
    for level in range(LEVEL_COUNT):
        risen = error + LOWEST_PRESSURE + level * GRID_STEP - REST_TARGET
        on_tick = on_tick_is_proof and 0 <= risen < rise and abs(risen - np.rint(risen / tick) * tick) <= slack
        if on_tick or abs(risen - rise) <= slack:
            hits += 1
            found = level
    if hits == 1:
        breath.level[0] = found
