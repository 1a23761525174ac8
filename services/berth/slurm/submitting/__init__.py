"""From a script and its options to a workload."""
