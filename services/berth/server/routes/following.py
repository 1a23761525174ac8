"""Waiting for work, following decisions, and running work again."""

from berth.server.routes import decisions
from berth.server.routing import Routes

routes = Routes(decisions.routes)
