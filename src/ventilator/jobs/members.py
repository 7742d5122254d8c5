"""Making a blend: a run that holds copies of other runs, so that it can be moved and can predict on its own."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ventilator.data.predictions import Predictions
from ventilator.errors import UserError
from ventilator.files import lock_folder
from ventilator.jobs.results import write_results
from ventilator.pipeline.blend import BlendMethod, blend_predictions
from ventilator.runs.dataset import Dataset
from ventilator.runs.folder import OUT_OF_FOLD, TEST, Run
from ventilator.runs.provenance import save_config, start_config
from ventilator.runs.status import compute_stamp, require_current
from ventilator.runs.workspace import copy_run, replace_folder, require_replaceable


def create_blend(
    folder: Path, members: Sequence[Run], data: Dataset, method: BlendMethod, recover: bool, force: bool
) -> Run:
    names = [member.name for member in members]
    if len(set(names)) < len(names) or folder.name in names:
        raise UserError("Name each run once, and give the blend a --name of its own.")
    for member in members:
        member.require_same_data(data.record)
        require_current(member)
        _require_weighable(member, method)

    def loses_nothing(old: Run) -> bool:
        leaves = [leaf for member in members for leaf in member.list_leaves()]
        return all(any(map(copy.is_same_experiment, leaves)) for copy in old.list_leaves())

    require_replaceable(folder, "blend", lambda old: force or loses_nothing(old))
    with replace_folder(folder) as new:
        for member in members:
            copy_run(member.folder, new / "members" / member.name)
        config = start_config(members=[{"name": name, "weight": None} for name in names], data=asdict(data.record))
        ensemble_blend(Run(new, config), data, method, recover)
    return Run(folder)


def ensemble_blend(blend: Run, data: Dataset, method: BlendMethod, recover: bool) -> Run:
    members = [member.run for member in blend.members]
    _require_weighable(blend, method)

    def load(name: str) -> list[Predictions]:
        loaded = [Predictions.load(member.folder / name) for member in members]
        return loaded if recover else [predictions.drop_recovery() for predictions in loaded]

    with lock_folder(blend.folder):
        for member in members:
            require_current(member)
        held_out = load(OUT_OF_FOLD) if blend.has_cv else None
        out_of_fold, test, weights = blend_predictions(held_out, load(TEST), method, data.train, blend.read_folds(data))
        listed = [{"name": member.name, "weight": weight} for member, weight in zip(members, weights, strict=True)]
        blend = Run(blend.folder, blend.config | {"members": listed})
        save_config(blend)
        notes = {"method": "mean" if method == "weights" else method, "recover": recover, "stamp": compute_stamp(blend)}
        write_results(blend, data, out_of_fold, test, notes)
    return blend


def _require_weighable(run: Run, method: BlendMethod) -> None:
    if method == "weights" and not run.has_cv:
        raise UserError(f"Run {run.name} has no out-of-fold predictions to fit weights on. Use --method median.")
