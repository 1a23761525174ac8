"""Queues a Kubernetes cluster's Jobs in Berth, and suspends and resumes them as it decides."""
