"""The folder that holds `folds/` and `outputs/`."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ventilator.errors import UserError
from ventilator.files import LOCK, copy_file, lock_folder
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import CONFIG, DONE, FORCED, LEDGER, Job, Run, is_run, list_runs
from ventilator.runs.teachers import USES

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
        if input_folder is None and not Path(run.data.input).exists() and not any(usual.glob("[!.]*")):
            raise UserError(f"Run {run.name} had its data in {run.data.input}. Say where they are now with --input.")
        last_seen = Path(run.data.input) if Path(run.data.input).exists() else usual
        data = Dataset(input_folder or last_seen, self.cache)
        run.require_same_data(data.record)
        return data

    def adopt_run(self, source: Path, name: str) -> None:
        """Copy a run in, as from read-only storage. Of each job, whichever copy has come further is kept."""
        original, target = Run(source), self.locate_run(name)
        with lock_folder(target):
            local = Run(target) if is_run(target) else None
            if local is None or not local.has_started:
                copy_run(source, target)
            elif not local.is_same_experiment(original):
                raise UserError(f"{target} holds another run than {source}. Choose another --name.")
            elif original.kind == "trained":
                _merge_run(original, local)
        for use in USES if original.kind == "trained" else ():
            teacher = getattr(original.settings, use)
            if teacher and is_run(source.parent / teacher):
                self.adopt_run(source.parent / teacher, teacher)


def _merge_run(original: Run, local: Run) -> None:
    def measure_progress(job: Job) -> tuple[bool, int, bool]:
        points = sum(map(len, job.read_histories().values()))
        return bool(job.read_receipt()), points, job.holds_work

    if original.settings.seeds >= local.settings.seeds and original.recovers >= local.recovers:
        copy_file(original.folder / CONFIG, local.folder / CONFIG)  # it may have grown
    for theirs in original.jobs:
        ours = Job(Run(local.folder), theirs.fold, theirs.seed)
        if measure_progress(theirs) > measure_progress(ours) and not (ours.folder / FORCED).exists():
            with lock_folder(ours.folder):
                copy_run(theirs.folder, ours.folder)


def copy_run(source: Path, target: Path) -> None:
    """The records go last: a folder that has one is complete."""
    files = [path.relative_to(source) for path in source.rglob("[!.]*") if path.is_file()]
    for file in sorted(files, key=lambda path: path in (Path(CONFIG), Path(DONE))):
        copy_file(source / file, target / file)


def clear_folder(folder: Path) -> None:
    """The lock stays."""
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif not path.name.startswith(LOCK):
            path.unlink()


def require_replaceable(folder: Path, kind: str, may_replace: Callable[[Run], bool]) -> None:
    """A name alone is never reason enough to delete what it stands for."""
    if not any(folder.glob("[!.]*")):
        return
    if not is_run(folder) or Run(folder).kind != kind:
        raise UserError(f"{folder} holds trained models or other files. Choose another --name.")
    if not may_replace(Run(folder)):
        raise UserError(
            f"{folder} holds other predictions, of which it may have the only copy. "
            "Choose another --name, or add --force to replace it."
        )


@contextmanager
def replace_folder(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that takes this one's place if the block succeeds. What was sent to Kaggle is kept."""
    hidden = folder.with_name(f".new-{folder.name}")
    new, old = hidden / folder.name, hidden / ".old"
    with lock_folder(hidden):
        if old.exists() and not folder.exists():  # a command was killed between the two renames
            old.rename(folder)
        clear_folder(hidden)
        try:
            yield new
            if (folder / LEDGER).exists():
                copy_file(folder / LEDGER, new / LEDGER)
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if folder.exists() or not old.exists():
                clear_folder(hidden)
