"""Workloads, and the queues that they wait and run in."""
