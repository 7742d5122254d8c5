"""Imported once by the process that workers are forked from.

Besides saving each of them seconds, it fixes the code: an edit made while a command runs reaches none of its jobs.
"""

from ventilator.startup import keep_for_good

with keep_for_good():
    import numba
    import pandas  # noqa: F401 (pyarrow imports it on first use)
    import torch._dynamo  # noqa: F401

    from ventilator.fingerprints import fingerprint
    from ventilator.jobs.worker import load_all_code

    load_all_code()
    numba.njit(lambda: 0)()  # sets up the compiler, which even cached code needs
    fingerprint("ventilator.pipeline.inference.Predictor", "ventilator.pipeline.recipe.train_network")  # parses them
