"""The backbones that `--backbone` can name. Importing this does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    path: str  # module and class, under `ventilator.models`
    steps: float = 1.0  # times the preset's steps, so that every backbone takes about the same time
    learning_rate: float = 1.0  # times the preset's rate


BACKBONES = {
    "bilstm": Entry("bilstm.BiLstm"),
    "plain-lstm": Entry("plain_lstm.PlainLstm", steps=0.15, learning_rate=0.5),
    "cnn": Entry("cnn.Cnn"),
    "cnn-lstm": Entry("cnn.CnnLstm"),
    "deepmc": Entry("deepmc.DeepMc", steps=0.6),
    "hybrid": Entry("hybrid.Hybrid", steps=0.8),
}
