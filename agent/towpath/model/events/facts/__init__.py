"""The journal's entries. Each is in the chain of one app, or of `_system`; its time is its event's."""

from towpath.model.events.facts.installation import *  # noqa: F403
from towpath.model.events.facts.releases import *  # noqa: F403
from towpath.model.events.facts.rollouts import *  # noqa: F403
