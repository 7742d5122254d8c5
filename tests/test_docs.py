"""The examples in the docs and the notebook, run as a reader would run them."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import fields

import nbformat
import pandas as pd
from apart import run_apart
from helpers import PROJECT, TINY, fail, list_runs, read_json, snapshot, succeed
from nbclient import NotebookClient

from ventilator.settings import Settings, to_option
from ventilator.stages.cli import STAGES

GUIDE = (PROJECT / "docs/extending.md").read_text()


def read_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)


def test_the_python_example(data, root):
    (root / "input").symlink_to(data)
    (root / "outputs/base").rename(root / "outputs/quick")
    names = {}
    exec(*read_examples("docs/python.md", "python"), names)
    assert names["predictions"].shape == (1600, 2)
    assert len(names["rows"]) > len(names["exact"]) > 400


def test_the_plugin_example_also_works_inside_a_fork(data, tmp_path, monkeypatch):
    (plugin,) = read_examples("docs/extending.md", "python")
    feature, backbone = re.search(r"(@feature.*)@backbone.*?\n(.*)@head", plugin, re.DOTALL).groups()
    package = shutil.copytree(PROJECT / "src/ventilator", tmp_path / "ventilator")
    with (package / "data/features.py").open("a") as file:
        file.write(feature)
    (package / "models/gru.py").write_text(f"from torch import nn\nfrom ventilator.models.layers import *\n{backbone}")
    registry, (line,) = package / "registry.py", re.findall(r'`("gru":.*?)`', GUIDE)
    registry.write_text(registry.read_text().replace("BACKBONES = {", "BACKBONES = {" + line))
    options = ["--input", data, *TINY, "--backbone", "gru", "--features", "starter", "lung", "squared", "--no-recover"]
    monkeypatch.chdir(tmp_path)
    run_apart(0, "train", *options)
    run = tmp_path / "outputs/quick-gru-network"
    assert len(read_json(run / "config.json")["feature_probe"]) == 5 + 6 + 2
    assert b"backbone.gru" in (run / "fold1/seed0/network.safetensors").read_bytes()


def test_the_readmes_day_of_work(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").symlink_to(data)
    (tmp_path / "idea.py").write_text(*read_examples("README.md", "python"))
    (tmp_path / "rates.toml").write_text(*read_examples("README.md", "toml"))
    for name, source in (("their_submission", "test_answers"), ("their_oof", "train")):
        pd.read_csv(data / f"{source}.csv").eval("pressure = pressure * 1.1").to_csv(f"{name}.csv")
    for line in read_examples("README.md", "sh")[1].splitlines():
        words = shlex.split(line, comments=True)[1:]
        extra = {"sweep": (*TINY, "--trials", 2), "submit": ("--dry-run",)}
        out = succeed(*words, *(TINY if words[0].startswith("-") else extra.get(words[0], ())))
    assert "passes every check" in out
    assert list_runs("state") == {"base": "done", "idea": "1/2 trained"} | dict.fromkeys(
        ("tuned", "theirs", "blend"), "done"
    )


def test_the_docs_links_lead_somewhere():
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            assert path.exists(), (page, target)
            assert not anchor or anchor in [re.sub(r"[`.,]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_notebook_installs_the_project_and_runs_it(data, tmp_path, monkeypatch):
    mounts, site, work = tmp_path / "input", tmp_path / "site", tmp_path / "work"
    source = mounts / "datasets/owner/ventilator"
    data = shutil.copytree(data, mounts / "competitions/ventilator-pressure-prediction")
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
    own = {}
    exec(notebook.cells[1].source, own)  # its options, with a budget cut so short that only the parsing is tried
    assert "too little" in fail(*own["OPTIONS"], "--input", data, "--root", tmp_path, "--budget-hours", 1e-6)
    notebook.cells[1].source += f"\nMOUNTS = {str(mounts)!r}\nassert OPTIONS[0] == '--budget-hours'"
    notebook.cells[1].source += f"\nOPTIONS[:2] = {(*TINY, '--no-recover')}"
    for path in (PROJECT / "src/ventilator/recovery").rglob("kernel.*"):  # compiling it again would take half a minute
        notebook.cells[2].source += f"\nshutil.copy2({str(path)!r}, {str(site / path.relative_to(PROJECT / 'src'))!r})"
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
