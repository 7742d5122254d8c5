"""Writing down how a run was made, so that it can be made again: its settings, its versions and its code."""

import io
import subprocess
import zipfile
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from ventilator.files import write_bytes, write_json
from ventilator.fingerprints import PACKAGE, read_package
from ventilator.plugins import LOADED, name_module
from ventilator.runs.folder import CONFIG, FOLDS, FORMAT_VERSION, Run


def start_config(**content: Any) -> dict[str, Any]:
    versions = {package: version(package) for package in ("ventilator", "torch", "numpy", "numba")}
    return {"format_version": FORMAT_VERSION, **content, "versions": versions}


def save_config(run: Run) -> None:
    if run.kind == "trained":
        save_recipe(run)
    write_json(run.folder / CONFIG, run.config | {"format_version": FORMAT_VERSION})


def save_recipe(run: Run) -> None:
    """settings.toml names every setting, so that it means the same when a preset changes."""
    recipe = {"input": run.data.input, "fold_file": FOLDS, "preset": run.config["preset"], **asdict(run.settings)}
    recipe["method"] = run.read_metrics().get("method", "median")
    if plugins := run.config.get("plugins"):
        recipe["plugin"] = plugins
    write_bytes(run.folder / "settings.toml", tomli_w.dumps(recipe).encode())


def save_code(run: Run) -> None:
    """The package's source and the plugins; in a git checkout also the commit, and a patch for what differs from it."""
    used = [LOADED[module] for module in map(name_module, map(Path, run.config.get("plugins", ()))) if module in LOADED]
    plugins = {f"plugins/{plugin.path.name}": plugin.text for plugin in used}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for name, text in ({f"ventilator/{name}": text for name, text in read_package().items()} | plugins).items():
            files.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    write_bytes(run.folder / "code.zip", archive.getvalue())
    for name, text in plugins.items():
        write_bytes(run.folder / name, text.encode())

    is_tracked = bool(_ask_git("ls-files", "__init__.py"))
    run.config["commit"] = _ask_git("rev-parse", "HEAD").decode().strip() if is_tracked else None
    if is_tracked and (patch := _make_patch()):
        write_bytes(run.folder / "changes.patch", patch)
    else:
        (run.folder / "changes.patch").unlink(missing_ok=True)


def _make_patch() -> bytes:
    """Of the package alone, new files included: the rest of a checkout may hold data or secrets."""
    diff = ("diff", "--no-color", "--no-ext-diff", "--src-prefix=a/", "--dst-prefix=b/")
    top = _ask_git("rev-parse", "--show-toplevel").decode().strip()
    new = _ask_git("ls-files", "--others", "--exclude-standard", "--full-name", "-z", "*.py").decode().split("\0")
    additions = [_ask_git("-C", top, *diff, "--no-index", "/dev/null", name) for name in new if name]
    return b"".join([_ask_git(*diff, "HEAD", "--", "."), *additions])


def _ask_git(*arguments: str) -> bytes:
    try:
        return subprocess.run(["git", *arguments], cwd=PACKAGE, capture_output=True, check=False).stdout
    except FileNotFoundError:
        return b""
