"""Waiting for work, following decisions, and running work again."""

from berth.server.routing import Routes

routes = Routes()
