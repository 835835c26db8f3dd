from towpath.model.errors import PermanentError


class BadImage(PermanentError):
    """The image does not exist."""

    def __init__(self, message: str, choice: str | None = None) -> None:
        super().__init__(message)
        self.choice = choice
        """The name of the `--image` choice that asked for it."""
