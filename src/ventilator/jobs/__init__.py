"""Where steps run: the schedule, local processes and Slurm."""
