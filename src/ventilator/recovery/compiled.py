"""How the recovery's inner functions are compiled."""

import numba

from ventilator.data import law

# Division by zero gives inf or NaN, which fail every test of a hit, rather than an exception.
inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For those that allocate nothing. Counting references to a breath's arrays would take longer than their work.
leaf = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)

compute_share = inner(law.compute_share)
compute_rising_target = inner(law.compute_rising_target)
