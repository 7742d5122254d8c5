"""Showing jobs' errors while they train, and their scores as they finish."""

from collections.abc import Sequence

from ventilator.jobs.curves import read_progress
from ventilator.runs.folder import Job
from ventilator.stages.console import Progress, format_score, say
from ventilator.stages.scores import describe_score

SHOWN_EVERY = 3  # of the 12 points of a learning curve; the progress bar has the others


class Monitor:
    def __init__(self, jobs: Sequence[Job], progress: Progress) -> None:
        self.progress = progress
        self.jobs = jobs
        self.waiting = {job.label: _stamp_receipt(job) for job in jobs}
        self.seen = {(job.label, model): len(curve) for job in jobs for model, curve in job.read_histories().items()}

    def __call__(self) -> None:
        self.progress.advance(max(0, sum(map(read_progress, self.jobs)) - self.progress.done))
        for job in self.jobs:
            if job.label in self.waiting:
                self._show_curves(job)
                self._show_score(job)

    def _show_curves(self, job: Job) -> None:
        for model, curve in job.read_histories().items():
            seen = self.seen.get((job.label, model), 0)
            self.seen[job.label, model] = len(curve)
            if len(curve) > seen:
                point = curve[-1]
                errors = f"training MAE {format_score(point['train'])}, validation {format_score(point['validation'])}"
                line = f"{job.label} {model}, step {point['step']:,}: {errors}"
                self.progress.bar.set_postfix_str(line, refresh=False)
                if len(curve) // SHOWN_EVERY > seen // SHOWN_EVERY:
                    say(line)

    def _show_score(self, job: Job) -> None:
        if _stamp_receipt(job) != self.waiting[job.label] and (receipt := job.read_receipt()):
            del self.waiting[job.label]
            if score := receipt.get("score"):
                say(f"{job.label} finished. MAE: {describe_score(score)}")


def _stamp_receipt(job: Job) -> int | None:
    try:
        return job.predicting.path.stat().st_mtime_ns
    except FileNotFoundError:
        return None
