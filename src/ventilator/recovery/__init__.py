"""The controller run backward: exact pressures from `u_in`."""
