from datetime import timedelta

from towpath.model.base import Duration, Model


class RenderSettings(Model):
    timeout: Duration = timedelta(minutes=2)
    """The longest that a renderer's program may run."""
