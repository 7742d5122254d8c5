"""Out-of-fold MAE and wall time of each backbone on real breaths alone, through the command line.

python benchmarks/backbones.py FOLDER [VARIANT ...]

FOLDER keeps the runs, so variants can be measured one at a time. Keep it out of the project.
"""

import json
import sys
from pathlib import Path

from common import find_real_data, print_row, read_cv, time_command
from trials import PLAIN, PLAIN_OPTIONS

from ventilator.registry import BACKBONES
from ventilator.runs.folder import Run
from ventilator.runs.weights import build_model
from ventilator.settings import to_arguments

VARIANTS = {
    **{name: {"backbone": name} for name in BACKBONES},
    "deepmc-no-wavelets": {"backbone": "deepmc", "wavelet_levels": 0},
    "deepmc-no-attention": {"backbone": "deepmc", "attention": False},
}


def list_arguments(name: str) -> list[str]:
    tuned = BACKBONES[VARIANTS[name]["backbone"]]
    rates = {rate: round(getattr(PLAIN, rate) * getattr(tuned, rate), 9) for rate in ("learning_rate", "weight_decay")}
    return to_arguments(
        {"steps": round(PLAIN.steps * tuned.steps), "recover": False} | rates | PLAIN_OPTIONS | VARIANTS[name]
    )


def main(root: Path, names: list[str]) -> None:
    data, log = find_real_data(), root / "seconds.json"
    seconds = json.loads(log.read_text()) if log.exists() else {}
    print_row(
        "Run", "Parameters", "Steps", "Breaths/s a core", "Wall s", "x bilstm", "MAE", "x bilstm", "Mean with bilstm"
    )
    for name in dict.fromkeys(["bilstm", *(names or VARIANTS)]):
        if name not in seconds:
            seconds[name] = time_command(
                "--input", data, "--root", root, "--preset", "quick", "--name", name, *list_arguments(name)
            )
            log.write_text(json.dumps(seconds))
        run, mae, blended = Run(root / "outputs" / name), read_cv(root, name)["mae"], "-"
        if name != "bilstm":
            time_command("ensemble", "bilstm", name, "--root", root, "--name", f"with-{name}", "--method", "mean")
            blended = f"{read_cv(root, f'with-{name}')['mae']:.3f}"
        # The first job has a core to itself.
        speed = run.settings.steps * run.settings.batch_size / run.jobs[0].read_histories()["network"][-1]["seconds"]
        parameters = sum(parameter.numel() for parameter in build_model(run, "network").parameters())
        timing = f"{seconds[name]:.0f}", f"{seconds[name] / seconds['bilstm']:.2f}"
        scores = f"{mae:.4f}", f"{mae / read_cv(root, 'bilstm')['mae']:.2f}", blended
        print_row(name, f"{parameters:,}", run.settings.steps, f"{speed:,.0f}", *timing, *scores)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)
