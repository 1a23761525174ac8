"""Whether one workload can start, and how."""
