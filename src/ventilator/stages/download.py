"""`ventilator download`."""

from ventilator.competition.download import download_files
from ventilator.stages.console import say
from ventilator.stages.options import Download


def main(options: Download) -> None:
    say(f"Fetching what {options.input} lacks from Kaggle (about 700 MB unpacked, in all) ...")
    added = download_files(options.input, options.timeout)
    say(f"Added {', '.join(added)} to {options.input}" if added else f"{options.input} already has the data.")
