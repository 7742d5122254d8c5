"""The folder that holds `folds/` and `outputs/`."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ventilator.errors import UserError
from ventilator.files import copy_file, lock_folder
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import Run, is_run, list_runs

DEFAULT_INPUT = Path("input")


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def folds(self) -> Path:
        return self.root / "folds"

    @property
    def outputs(self) -> Path:
        return self.root / "outputs"

    @property
    def cache(self) -> Path:
        return self.outputs / ".cache"

    @property
    def demo_input(self) -> Path:
        return self.outputs / ".simulated"

    def locate_run(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w .+=-]{0,99}", name):
            raise UserError(f"{name!r} cannot name a run. Use letters, digits, spaces and _ . + = -")
        return self.outputs / name

    def open_run(self, name: str | None) -> Run:
        """The name may be left out while there is just one run."""
        if name is not None:
            return Run(self.locate_run(name))
        runs = list_runs(self.outputs)
        if len(runs) != 1:
            found = ", ".join(run.name for run in runs)
            raise UserError(f"Choose a run with --name: {found}." if runs else f"{self.outputs} holds no run yet.")
        return Run(runs[0])

    def open_data_of(self, run: Run, input_folder: Path | None) -> Dataset:
        """The run's own data: where it last saw them or, on another machine, in the usual place."""
        usual = self.demo_input if Path(run.data.input).name == self.demo_input.name else DEFAULT_INPUT
        if input_folder is None and not Path(run.data.input).is_dir() and not any(usual.glob("train.*")):
            raise UserError(f"Run {run.name} had its data in {run.data.input}. Say where they are now with --input.")
        data = Dataset(input_folder or (Path(run.data.input) if Path(run.data.input).is_dir() else usual), self.cache)
        run.require_same_data(data.record)
        return data

    def adopt_run(self, source: Path, name: str) -> None:
        """Copy a run in, as from read-only storage, unless an earlier call did."""
        original, target = Run(source), self.locate_run(name)
        with lock_folder(target):
            if not is_run(target):
                copy_run(source, target)
            elif Run(target).identity != original.identity:
                raise UserError(f"{target} holds another run than {source}. Choose another --name.")
        for use in original.config.get("sources", ()):  # the runs that it learns from
            if is_run(teacher := source.parent / getattr(original.settings, use)):
                self.adopt_run(teacher, teacher.name)


def copy_run(source: Path, target: Path) -> None:
    """config.json goes last: a folder that has it is complete."""
    files = [path.relative_to(source) for path in source.rglob("[!.]*") if path.is_file()]
    for file in sorted(files, key=lambda path: path == Path("config.json")):
        copy_file(source / file, target / file)


def clear_folder(folder: Path, keep: tuple[str, ...] = ()) -> None:
    """The lock stays too."""
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name not in (".lock", *keep):
            path.unlink()
