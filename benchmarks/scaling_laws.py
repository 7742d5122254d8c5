"""The MAE that each size of network reaches in a given CPU time: the ground for the presets.

python benchmarks/scaling_laws.py FOLDER

FOLDER holds files of the full size from `simulate --like`.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from common import print_row
from trials import Result, count_steps, run_trial

from ventilator.runs.dataset import Dataset
from ventilator.settings import PRESETS, Size

CANDIDATES = {  # by CPU seconds
    320: [Size(48, 3, 128, 0.018), Size(64, 3, 128, 0.015), Size(96, 3, 128, 0.012), Size(96, 3, 64, 0.008)],
    80: [Size(32, 3, 64, 0.022), Size(48, 3, 64, 0.018), Size(64, 3, 64, 0.015), Size(96, 3, 64, 0.012)],
    20: [Size(32, 3, 64, 0.03), Size(48, 3, 64, 0.025), Size(64, 3, 64, 0.02), Size(64, 3, 32, 0.011)],
}


def spend(data: Path, cache: Path, size: Size, seconds: float) -> str:
    def train(steps: int) -> Result:
        return run_trial(data, replace(PRESETS["laptop"], steps=steps, **size._asdict()), cache=cache)

    steps = count_steps(train, seconds)
    result = train(steps)
    described = f"{size.width}, {size.batch_size}, {size.learning_rate}"
    return f"{described}: {result.mae:.3f} ({steps * size.batch_size / 1000:,.0f}k in {result.seconds:.0f} s)"


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(2) as pool:
        cache = Path(scratch)
        Dataset(data, cache).load_recovery("train", threads=2)
        cells = {
            seconds: [pool.submit(spend, data, cache, size, seconds) for size in sizes]
            for seconds, sizes in CANDIDATES.items()
        }
        print("Simulated. Width, batch, rate: MAE (breaths through the network)")
        for seconds, row in cells.items():
            print_row(seconds, *(cell.result() for cell in row))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
