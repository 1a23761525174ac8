"""What the decisions say of the past."""

from berth.server.routing import Routes

routes = Routes()
