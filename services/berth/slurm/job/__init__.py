"""What runs on the nodes of a job, in the place of slurmstepd."""
