"""The examples in the docs and the notebook, run as a reader would run them."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields

import nbformat
from helpers import PROJECT, TINY, read_json, snapshot
from nbclient import NotebookClient

from ventilator.settings import Settings, to_option
from ventilator.stages.cli import STAGES

GUIDE = (PROJECT / "docs/extending.md").read_text()
PYTHON, FEATURE, BACKBONE = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


def test_the_python_example(data, root):
    (root / "input").symlink_to(data)
    (root / "outputs/base").rename(root / "outputs/quick")
    names = {}
    exec(PYTHON, names)
    assert names["predictions"].shape == (1600, 2)


def test_adding_a_feature_and_a_backbone(data, tmp_path):
    package = shutil.copytree(PROJECT / "src/ventilator", tmp_path / "ventilator")
    with (package / "data/features.py").open("a") as file:
        file.write(FEATURE)
    (package / "models/gru.py").write_text(BACKBONE)
    registry, (line,) = package / "registry.py", re.findall(r'`("gru":.*?)`', GUIDE)
    registry.write_text(registry.read_text().replace("BACKBONES = {", "BACKBONES = {" + line))
    options = ["--input", data, *TINY, "--backbone", "gru", "--features", "starter", "lung", "squared", "--no-recover"]
    subprocess.run([sys.executable, "-m", "ventilator", "train", *map(str, options)], cwd=tmp_path, check=True)
    run = tmp_path / "outputs/quick-gru-network"
    assert len(read_json(run / "config.json")["feature_probe"]) == 5 + 6 + 2
    assert b"backbone.gru" in (run / "fold1/seed0/network.safetensors").read_bytes()


def test_the_notebook_installs_the_project_and_runs_it(data, tmp_path, monkeypatch):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    shutil.copytree(PROJECT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(PROJECT / name, source)
    for folder in (site, work):
        folder.mkdir()
    # Install beside this environment, not into it, and without the network.
    for name, value in {"PIP_TARGET": site, "PIP_NO_DEPS": 1, "PIP_NO_BUILD_ISOLATION": 0, "PYTHONPATH": site}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{os.environ['PATH']}")
    notebook = nbformat.read(PROJECT / "notebooks/kaggle.ipynb", as_version=4)
    notebook.cells[
        1
    ].source += f"\nPROJECT, INPUT = {str(source)!r}, {str(data)!r}\nOPTIONS += {(*TINY, '--no-recover')}"
    notebook.cells[-1].source += f"\nassert ventilator.__file__.startswith({str(site)!r})"
    before = snapshot(data, "*")
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": work}}).execute()
    assert len((work / "submission.csv").read_text().splitlines()) == 1601
    assert snapshot(data, "*") == before


def test_the_docs_name_every_stage_and_setting():
    manual = "".join(path.read_text() for path in PROJECT.glob("docs/*.md"))
    assert [stage for stage in STAGES if f"`{stage}" not in manual] == []
    options = [to_option(setting.name) for setting in fields(Settings)]
    assert [option for option in options if option not in manual and f"--no{option[1:]}" not in manual] == []


def test_each_folder_imports_only_from_those_below_it():
    layers, package = re.findall(r"^\| `(\w+)/` \|", GUIDE, re.MULTILINE), PROJECT / "src/ventilator"
    assert sorted(layers) == sorted(path.parent.name for path in package.glob("*/__init__.py"))
    for path in package.rglob("*.py"):
        if path.name not in ("api.py", "frames.py", "extend.py", "__main__.py"):
            above = layers[: layers.index(path.parent.name)] if path.parent != package else layers
            assert not set(re.findall(r"(?:from|import) ventilator\.(\w+)", path.read_text())) & set(above), path
