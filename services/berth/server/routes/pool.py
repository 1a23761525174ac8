"""The pool as it is now: its queues, nodes and workloads."""

from berth.server.routing import Routes

routes = Routes()
