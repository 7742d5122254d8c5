"""All that a plugin needs, in one import."""

from ventilator.data.features import Window, feature
from ventilator.models.heads import Head
from ventilator.models.layers import Backbone, Residual, StepConv, TwoWayLstm
from ventilator.registry import backbone, head
from ventilator.settings import Settings

__all__ = [
    "Backbone",
    "Head",
    "Residual",
    "Settings",
    "StepConv",
    "TwoWayLstm",
    "Window",
    "backbone",
    "feature",
    "head",
]
