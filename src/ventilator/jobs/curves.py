"""A job's progress and learning curves, written as they grow."""

import time

from ventilator.files import write_json
from ventilator.runs.folder import HISTORY, Job
from ventilator.training.loop import History

PROGRESS = ".progress"


def read_progress(job: Job) -> int:
    """Optimiser steps done, of all the job's models, as last reported."""
    try:
        return int((job.folder / PROGRESS).read_text())
    except (OSError, ValueError):
        return 0


class Curves:
    """Of one model: in history.json, and as TensorBoard events."""

    def __init__(self, job: Job, model: str) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        self.job = job
        self.model = model
        self.written = 0
        steps = job.run.settings.count_steps()
        self.earlier_steps = sum(list(steps.values())[: list(steps).index(model)])
        for earlier in job.folder.glob(f"events.out.tfevents.*.{model}"):  # a resumed training tells it all again
            earlier.unlink()
        self.events = EventsWriter(str(job.folder / "events"), f".{model}")

    def update(self, step: int, history: History) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        write_json(self.job.folder / PROGRESS, self.earlier_steps + step, durable=False)
        if len(history) == self.written:
            return
        write_json(self.job.folder / HISTORY, self.job.read_histories() | {self.model: history}, durable=False)
        for point in history[self.written :]:
            for curve in ("train", "validation"):
                if point[curve] is not None:
                    summary = scalar(f"{self.model}/{curve}_mae", point[curve])
                    self.events.write_event(Event(wall_time=time.time(), step=point["step"], summary=summary))
        self.events.flush()
        self.written = len(history)

    def close(self) -> None:
        self.events.close()
