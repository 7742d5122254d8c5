"""The controller run forward, in a closed loop with a lung."""
