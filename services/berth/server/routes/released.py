"""The routes that the recorder released, which only look."""

from berth.server.routing import Routes

routes = Routes()
