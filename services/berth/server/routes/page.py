"""The page's files."""

from berth.server.routing import Routes

routes = Routes()
