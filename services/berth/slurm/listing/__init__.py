"""Jobs and nodes, in Slurm's words and formats."""
