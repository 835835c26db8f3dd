"""What a newer Towpath has stored is refused, because rewriting it would drop what this one does not know."""

from towpath.model.errors import PermanentError


def check_format(subject: str, written: int, newest_known: int) -> None:
    if written > newest_known:
        raise PermanentError(
            f"{subject} has format {written}, and this Towpath reads up to {newest_known}: upgrade Towpath"
        )
