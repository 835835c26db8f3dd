"""All routes of the API. They need the server's services, which need parts of this package in turn."""

from towpath.server.api import events, journal, plans, probes, sessions, views

ROUTERS = (events.router, journal.router, plans.router, views.router, sessions.router, probes.router)
