"""The loss, the optimiser, the loop and its checkpoints."""
