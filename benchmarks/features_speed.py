"""From both CSV files to cached features, beside the starter's way to arrays. Run it on a quiet machine.

python benchmarks/features_speed.py FOLDER
"""

import subprocess
import sys
import tempfile
import time
from statistics import median

from common import print_row, time_command

TRIES = 5
GROUPBY = """
import sys, numpy as np, pandas as pd
for name in ("train", "test"):
    breaths = pd.read_csv(f"{sys.argv[1]}/{name}.csv").groupby("breath_id").agg(list)
    arrays = [np.array(breaths[column].tolist()) for column in breaths]
"""


def time_theirs(folder: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", GROUPBY, folder], check=True)
    return time.perf_counter() - began


def time_ours(folder: str) -> float:
    with tempfile.TemporaryDirectory() as root:
        return time_command("features", "--input", folder, "--root", root, "--preset", "quick")


def main(folder: str) -> None:
    theirs, ours = zip(*((time_theirs(folder), time_ours(folder)) for _ in range(TRIES)), strict=True)
    for label, seconds in (("`read_csv`, `groupby`, arrays", theirs), ("`features`", ours)):
        print_row(label, f"{median(seconds):.2f} s", f"{min(seconds):.2f} to {max(seconds):.2f}")
    print(f"{median(theirs) / median(ours):.2f} times as fast")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
