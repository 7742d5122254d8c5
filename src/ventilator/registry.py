"""The backbones that `--backbone` can name. Importing this does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    path: str  # module and class, under `ventilator.models`
    steps: float = 1.0  # times the preset's steps, so that every backbone takes about the same time
    learning_rate: float = 1.0  # times the preset's, like the weight decay
    weight_decay: float = 1.0


BACKBONES = {
    "bilstm": Entry("bilstm.BiLstm"),
    "plain-lstm": Entry("plain_lstm.PlainLstm", steps=0.1, learning_rate=0.3),
    "cnn": Entry("cnn.Cnn", learning_rate=0.7, weight_decay=2),
    "cnn-lstm": Entry("cnn.CnnLstm", steps=0.7, learning_rate=0.7, weight_decay=2),
    "deepmc": Entry("deepmc.DeepMc", steps=0.8, weight_decay=1.5),
    "hybrid": Entry("hybrid.Hybrid", steps=0.85, weight_decay=1.3),
}
