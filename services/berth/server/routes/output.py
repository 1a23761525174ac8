"""What jobs have written."""

from berth.server.routing import Routes

routes = Routes()
