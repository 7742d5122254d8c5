"""Against a real Slurm, outside the default run: `./run.sh test -m slurm -n 0`, as root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import PROJECT, TINY, fail, launch, snapshot, succeed, wait_until


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # a socket's path must be short
        try:
            subprocess.run([PROJECT / "tests/slurm.sh", "start", folder], check=True)
            monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
            yield Path(folder)
        finally:
            subprocess.run([PROJECT / "tests/slurm.sh", "stop", folder], check=True)


@pytest.mark.slurm
def test_a_preempted_run_is_requeued_and_ends_as_a_local_one(data, root, cluster):
    options = ("--input", data, *TINY, "--steps", 5000, "--no-recover")
    process = launch(*options, "--name", "cluster", "--executor", "slurm", "--slurm", "partition=normal", "time=20")
    wait_until(lambda: list(root.glob("outputs/cluster/*/*/*resume*")) or process.poll() is not None, 180)
    subprocess.run(["sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap=true"], check=True)
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    assert "has been requeued" in (cluster / "slurmctld.log").read_text()
    succeed(*options, "--name", "local")
    assert snapshot(root / "outputs/cluster", "*.csv") == snapshot(root / "outputs/local", "*.csv")


@pytest.mark.slurm
def test_one_failed_job_spares_the_other(root, cluster):
    for fold in (0, 1):
        shutil.rmtree(root / f"outputs/base/fold{fold}/seed0")
    (root / "outputs/base/fold1/seed0/history.json").mkdir(parents=True)
    assert "1 of 2 jobs failed" in fail("train", "--name", "base", "--executor", "slurm")
    assert (root / "outputs/base/fold0/seed0/done.json").exists()
    assert "did not take" in fail("train", "--name", "base", "--executor", "slurm", "--slurm", "partition=none")


@pytest.mark.slurm
def test_a_sweep_with_a_plugin_runs_on_the_cluster(data, root, cluster):
    (root / "idea.py").write_text("from ventilator.extend import feature\n@feature\ndef twice(w): return [2 * w.u_in]")
    (root / "s.toml").write_text('plugin = "idea.py"\nfold = [0]\n[search]\nadd_features = [[], ["twice"]]')
    out = succeed("sweep", "s.toml", "--input", data, *TINY, "--executor", "slurm")
    assert all(f"Trial {number} finished" in out for number in (0, 1))
    assert "--add-features twice" in out
