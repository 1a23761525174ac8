"""A workload's phases, and the decisions that announce each change."""
