"""The paths that the server answers."""

from towpath.server.routes import events, probes, reading

ROUTERS = (events.router, reading.router, probes.router)
