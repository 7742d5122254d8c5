import errno
import fcntl
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from helpers import TINY, fail, launch, snapshot, succeed, wait_until

from ventilator import files
from ventilator.errors import UserError
from ventilator.files import lock_folder

LONGER = (*TINY, "--steps", 150)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("unbroken")
    succeed("--input", data, "--root", root, "--name", "x", *LONGER)
    return (root / "outputs/x/submission.csv").read_bytes()


def submission(root, name="x"):
    return (root / f"outputs/{name}/submission.csv").read_bytes()


def launch_training(data, root):
    process = launch("--input", data, "--name", "x", *LONGER, "--workers", 2, start_new_session=True)
    wait_until(lambda: len(list(root.glob("outputs/x/*/*/.progress"))) == 2)
    return process, psutil.Process(process.pid).children(recursive=True)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("fault", ["kill", "ctrl-c", "dead worker"])
def test_an_interrupted_run_leaves_no_orphans_and_ends_the_same(data, root, unbroken, fault):
    process, family = launch_training(data, root)
    if fault == "kill":
        process.kill()
    elif fault == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        next(child for child in family if child.ppid() != process.pid).kill()
    output = process.communicate(timeout=90)[0]
    wait_until(lambda: all(map(is_gone, family)), 20)
    assert process.returncode == {"kill": -9, "ctrl-c": 130, "dead worker": 1}[fault]
    assert "Traceback" not in output
    if fault == "dead worker":
        assert "1 of 2 jobs failed" in output
        assert len(list(root.glob("outputs/x/*/*/done.json"))) == 1
    assert not (root / "outputs/x/submission.csv").exists()
    succeed("--name", "x")
    assert submission(root) == unbroken


def test_max_hours_stops_cleanly_and_a_read_only_copy_carries_on(data, root, unbroken):
    command = ("--input", data, "--name", "x", *LONGER, "--max-hours")
    hours = 0.2 / 3600
    while not list(root.glob("outputs/x/*/*/*resume*")):
        assert "Stopped at --max-hours" in succeed(*command, hours)
        hours += 0.3 / 3600
    shutil.move(root / "outputs/x", root / "saved")
    subprocess.run(["chmod", "-R", "a-w", root / "saved"], check=True)
    before = snapshot(root / "saved", "*")
    succeed(*command, 1, "--resume-from", root / "saved")
    assert submission(root) == unbroken
    assert snapshot(root / "saved", "*") == before


def test_an_interrupted_force_carries_on_rather_than_starting_again(root):
    assert "Stopped" in succeed("train", "--force", "--name", "base", "--max-hours", 1e-9)
    succeed("train", "--name", "base", "--fold", 0)
    assert "1 of 2 jobs" in succeed("train", "--force", "--name", "base")
    assert "2 of 2 jobs" in succeed("train", "--force", "--name", "base", "--max-hours", 1e-9)


def test_forced_folds_do_not_disturb_each_other(data, root):
    def force(fold, *options):
        return succeed("run", "--name", "base", "--force", "--fold", fold, *options)

    shutil.rmtree("outputs/base/fold1")
    assert "1 of 2 jobs" in force(0)
    assert "1 of 2 jobs" in force(0)
    force(0, "--max-hours", 1e-9)
    (checkpoint := root / "outputs/base/fold0/seed0/network-resume-a.safetensors").touch()
    force(1, "--max-hours", 1e-9)
    force(0, "--max-hours", 1e-9)
    assert checkpoint.exists()


def test_force_discards_nothing_while_the_teacher_is_missing(data, root):
    succeed("train", "--input", data, "--name", "warm", *TINY, "--warm-start", "base", "--no-recover")
    shutil.rmtree("outputs/base")
    before = snapshot(root / "outputs/warm")
    assert "no run in" in fail("train", "--name", "warm", "--force")
    assert "no run in" in fail("train", "--name", "warm", "--force", "--fold", 0)
    assert snapshot(root / "outputs/warm") == before


@pytest.mark.parametrize("first", [("folds",), ("train", "--max-hours", 1e-9)])
def test_resuming_from_a_finished_run_takes_its_work(data, root, first):
    shutil.move("outputs/base", "saved")
    succeed(*first, "--input", data, "--name", "saved", *TINY)
    assert "0 of 2 jobs" in succeed("run", "--resume-from", "saved")
    assert submission(root, "saved") == (root / "saved/submission.csv").read_bytes()


def test_zeroed_bytes_in_a_cache_are_found(root):
    expected = submission(root, "base")
    succeed("train", "--name", "base", "--fold", 0, "--force")
    for name in ("level", "features", "u_in"):
        for path in root.glob(f"outputs/.cache/**/{name}.npy"):
            content = path.read_bytes()
            path.unlink()  # this process may still have it mapped
            path.write_bytes(content[:-1000] + bytes(1000))
    succeed("run", "--name", "base", "--force")
    assert submission(root, "base") == expected


def test_a_fold_in_other_hands_is_left_alone(root):
    before = snapshot(root / "outputs/base")
    with lock_folder(root / "outputs/base/fold1/seed0"):
        assert "Another process" in fail("train", "--name", "base", "--force")
    assert snapshot(root / "outputs/base") == before


def refuse_flock(*arguments):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def test_without_flock_a_living_holder_keeps_the_lock_and_a_dead_one_loses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refuse_flock)
    monkeypatch.setattr(files, "LEASE_SECONDS", 1.5)
    with lock_folder(tmp_path):
        with pytest.raises(UserError, match="Another process"), lock_folder(tmp_path, timeout=0.5):
            pass
        claim = (tmp_path / ".lock-lease").read_text()
    assert socket.gethostname() in claim
    (tmp_path / ".lock-lease").write_text(claim.replace(socket.gethostname(), "another-node"))
    with lock_folder(tmp_path, timeout=2):
        assert "another-node" not in (tmp_path / ".lock-lease").read_text()


def test_a_holder_that_wakes_to_find_its_lease_taken_ends(tmp_path, monkeypatch, capsys):
    ended = []
    monkeypatch.setattr(fcntl, "flock", refuse_flock)
    monkeypatch.setattr(files, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(os, "_exit", ended.append)
    (theirs := tmp_path / "theirs").mkdir()
    with lock_folder(theirs):
        claim = (theirs / ".lock-lease").read_text()
    with lock_folder(tmp_path):
        time.sleep(0.3)
        assert not ended
        (theirs / "claim").write_text(claim)
        (theirs / "claim").replace(tmp_path / ".lock-lease")
        wait_until(lambda: ended, seconds=5)
    assert "took over" in capsys.readouterr().err


def test_two_runs_at_once_do_not_corrupt_each_other(data, root, unbroken):
    twins = [launch("--input", data, "--name", "x", *LONGER) for _ in range(2)]
    for twin in twins:
        output = twin.communicate(timeout=120)[0]
        assert twin.returncode == 0, output
    succeed("--name", "x")
    assert submission(root) == unbroken


def test_truncated_files_are_made_again(root):
    expected = submission(root, "base")
    succeed("train", "--name", "base", "--fold", 0, "--force")
    kept = (root / "outputs/base/fold1/seed0/network.safetensors").stat().st_mtime_ns
    patterns = (
        ".cache/**/*.npy",
        "base/fold0/*/filler.safetensors",
        "base/fold1/*/test.parquet",
        "base/submission.csv",
    )
    for path in [path for pattern in patterns for path in root.glob(f"outputs/{pattern}")]:
        content = path.read_bytes()
        path.unlink()  # this process may still have it mapped
        path.write_bytes(content[: len(content) // 2])
    assert "has not finished" in fail("ensemble")
    succeed("--name", "base")
    assert submission(root, "base") == expected
    assert (root / "outputs/base/fold1/seed0/network.safetensors").stat().st_mtime_ns == kept


def test_weights_with_a_flipped_bit_are_trained_again(root):
    path = root / "outputs/base/fold0/seed0/network.safetensors"
    original = path.read_bytes()
    path.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
    succeed("train", "--name", "base")
    assert path.read_bytes() == original


def test_a_full_disk_is_named_and_loses_nothing(root, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = snapshot(root / "outputs/base")
    monkeypatch.setattr(os, "fsync", refuse)
    assert "submission.csv: the disk is full" in fail("ensemble", "--method", "mean")
    assert snapshot(root / "outputs/base") == before
    assert not list(root.rglob("*.tmp"))


def test_divergence_gives_a_message_and_no_submission(data, root):
    assert "stopped being finite" in fail("--input", data, "--name", "x", *TINY, "--learning-rate", 1e9)
    assert not (root / "outputs/x/submission.csv").exists()


def test_running_out_of_memory_gives_a_message_and_no_submission(data, root):
    def limit_memory():
        psutil.Process().rlimit(psutil.RLIMIT_DATA, (3 * 2**30,) * 2)

    if not hasattr(psutil, "RLIMIT_DATA"):
        pytest.skip("this system cannot limit a process's memory")
    huge = ("--no-recover", "--backbone", "cnn", "--width", 8192, "--workers", 1)
    process = launch("--input", data, "--name", "x", *TINY, *huge, preexec_fn=limit_memory)
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, "Out of memory" in output, "Traceback" in output) == (1, True, False), output
    assert not (root / "outputs/x/submission.csv").exists()


@pytest.mark.soak
def test_fifty_kills_at_random_moments(data, tmp_path, unbroken):
    """Each round starts from nothing, so that the kills fall in every stage."""
    dice, kills, rounds = random.Random(0), 0, 0
    began = time.monotonic()
    assert launch("--input", data, "--root", tmp_path / "timed", "--name", "x", *LONGER).wait() == 0
    whole = time.monotonic() - began
    while kills < 50:
        root = tmp_path / str(rounds := rounds + 1)
        while True:
            process = launch("--input", data, "--root", root, "--name", "x", *LONGER, start_new_session=True)
            try:
                output = process.communicate(timeout=dice.uniform(0.15, 1) * whole)[0]
                break
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL) if kills % 2 else process.kill()
                process.communicate()
                kills += 1
            assert not (root / "outputs/x/submission.csv").exists() or submission(root) == unbroken
        assert process.returncode == 0, output
        assert submission(root) == unbroken
