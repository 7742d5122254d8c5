"""Each stage's options. Importing this is quick, so that `--help` is."""

from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Optional

from tyro.conf import Positional, UseAppendAction, arg

from ventilator.settings import Settings

if TYPE_CHECKING:
    Overrides = Any
else:  # `Settings` with every field optional: None leaves it to the preset or the saved run
    Overrides = make_dataclass(
        "Overrides",
        [
            (s.name, Annotated[Optional[s.type], arg(help=s.metadata["help"], help_behavior_hint="")], None)  # noqa: UP045
            for s in fields(Settings)
        ],
        frozen=True,
        namespace={"__doc__": "The preset sets these. A run saves them, so later stages need only --name."},
    )


@dataclass(frozen=True, kw_only=True)
class Root:
    root: Path = Path()
    """Where folds/ and outputs/ go."""


@dataclass(frozen=True, kw_only=True)
class Named(Root):
    name: str | None = None
    """The run."""


@dataclass(frozen=True, kw_only=True)
class WithInput(Named):
    input: Path | None = None
    """The folder with train.csv and test.csv: the run's own, or else `input`."""


@dataclass(frozen=True, kw_only=True)
class WithPlugins(Named):
    plugin: UseAppendAction[tuple[tuple[Path, ...], ...]] = ()
    """Python files with features, backbones and heads of your own."""

    def list_plugins(self) -> list[Path]:
        return [path for group in self.plugin for path in group]


@dataclass(frozen=True, kw_only=True)
class Setup(WithInput, WithPlugins):
    config: Path | None = None
    """A TOML file of options, with underscores in their names. The command line wins."""
    preset: str | None = None
    """quick, laptop, gold, baseline or demo. Left out, it follows the data's size and the device."""
    device: str = "auto"
    """auto, cpu, cuda (every GPU), cuda:N or mps."""
    fold_file: Path | None = None
    """Your own folds: a table with breath_id and fold."""
    add_features: tuple[str, ...] = ()
    """Beside the preset's features."""
    drop_features: tuple[str, ...] = ()
    """From the preset's features."""
    settings: Overrides = field(default_factory=Overrides)


@dataclass(frozen=True, kw_only=True)
class Work(Setup):
    fold: UseAppendAction[tuple[tuple[int, ...], ...]] = ()
    """Only these folds."""
    workers: int | None = None
    """Models at a time. Left out: enough to fill the cores, or one a GPU."""
    max_hours: float | None = None
    """Stop cleanly after this long. The same command carries on."""
    executor: Literal["local", "slurm"] = "local"
    """Where the jobs run."""
    slurm: tuple[str, ...] = ()
    """submitit's Slurm parameters, such as partition=gpu time=600."""

    def list_folds(self) -> list[int]:
        return sorted({fold for group in self.fold for fold in group})


@dataclass(frozen=True, kw_only=True)
class Train(Work):
    budget_hours: float | None = None
    """Choose the width, steps and folds so that the command takes about nine tenths of this on this machine."""
    force: bool = False
    """Discard the folds' results and train them again."""
    resume_from: Path | None = None
    """Carry on from a copy of a run's folder, which may be read-only."""


@dataclass(frozen=True, kw_only=True)
class Sweep(Work):
    file: Positional[Path]
    """A config file with a [search] table."""
    trials: int = 12
    """How many settings to try. Raise it to carry a sweep further."""


@dataclass(frozen=True, kw_only=True)
class Pipeline(Train):
    method: Literal["median", "mean"] | None = None
    """How folds and seeds are combined. Left out: as before, or else the median."""
    download: bool = False
    """First fetch the data from Kaggle."""
    submit: bool = False
    """Last, send the submission to Kaggle."""


@dataclass(frozen=True, kw_only=True)
class Simulate(Root):
    out: Path
    """The folder to write."""
    like: str | None = None
    """A run, whose learned lungs make the breaths. Left out: a rough, hand-made lung."""
    input: Path | None = None
    """The folder with that run's data, if they have moved."""
    train_breaths: int = 75_450
    test_breaths: int = 50_300
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Predict(WithPlugins):
    test: Path
    """Any table of breaths."""
    out: Path
    """The CSV file to write."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    recover: bool | None = None
    """Without it: the network alone. Left out: as in the run's last ensemble."""


@dataclass(frozen=True, kw_only=True)
class Recover:
    file: Positional[Path]
    """Any table of breaths."""
    out: Path
    """The CSV file to write."""


@dataclass(frozen=True, kw_only=True)
class Ensemble(WithInput, WithPlugins):
    runs: Positional[tuple[str, ...]] = ()
    """Two or more runs to blend into the run --name. Left out: that run's own folds and seeds."""
    method: Literal["weights", "median", "mean"] | None = None
    """Left out: as before, or else fitted weights for runs and the median for folds and seeds."""
    recover: bool = True
    """Without it: the networks alone."""
    force: bool = False
    """Replace a blend of other runs that has this name."""


@dataclass(frozen=True, kw_only=True)
class Import(Root):
    name: str
    """The new run."""
    test: Path
    """id and pressure for the test file."""
    oof: Path | None = None
    """id and pressure, out of fold, for the training file."""
    input: Path | None = None
    """The folder with train.csv and test.csv. Left out: `input`."""
    fold_file: Path | None = None
    """The folds behind --oof. Left out: the usual five."""
    recover: bool = True
    """Without it: the predictions as they are."""
    force: bool = False
    """Replace other imported predictions that have this name."""


@dataclass(frozen=True, kw_only=True)
class Export(WithInput):
    out: Path
    """The CSV file to write, or Parquet if its name ends so."""


@dataclass(frozen=True, kw_only=True)
class Compare(Root):
    runs: Positional[tuple[str, ...]]
    """Two or more. Each is compared with the first."""
    input: Path | None = None
    """The folder with the runs' data, if they have moved."""
    fold: tuple[int, ...] = ()
    """Only these folds, as to leave out those that a sweep chose on."""
    recover: bool = True
    """Without it: compare the networks alone."""


@dataclass(frozen=True, kw_only=True)
class Download:
    input: Path = Path("input")
    """The folder to fill."""
    timeout: float = 60
    """Seconds of silence from Kaggle before giving up."""


@dataclass(frozen=True, kw_only=True)
class Submit(WithInput):
    message: str | None = None
    """Shown on Kaggle. Left out: the run's name and CV."""
    dry_run: bool = False
    """Check everything here, and send nothing."""
    again: bool = False
    """Send a file even though the same bytes were sent before."""
    wait_minutes: float = 10
    """For the score. Repeating the command fetches it later."""
    timeout: float = 60
    """Seconds of silence from Kaggle before giving up."""
