from datetime import timedelta

from towpath.model.base import Duration, Model


class GitSettings(Model):
    wait_for_push: Duration = timedelta(seconds=5)
    """How long to look for a commit or branch that is not there yet."""
