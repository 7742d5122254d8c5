"""Imported once by the process that workers are forked from.

Besides saving each of them seconds, it fixes the code: an edit made while a command runs reaches none of its jobs.
"""

import torch._dynamo  # noqa: F401

from ventilator.jobs.worker import load_all_code

load_all_code()
