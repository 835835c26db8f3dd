"""What this agent can do, in the words that orders use."""

from typing import get_args

from towpath import __version__
from towpath.model.errors import PermanentError
from towpath.model.promotion import Promotion
from towpath.model.source import RendererName
from towpath.model.steps import BUILT_IN_STEPS

FEATURES = frozenset(
    [f"step:{name}" for name in (*BUILT_IN_STEPS, "template")]
    + [f"renderer:{name}" for name in get_args(RendererName)]
)


def check_features(order: Promotion) -> None:
    if lacking := sorted(set(order.features) - FEATURES):
        raise PermanentError(
            f"this cluster's agent, of version {__version__}, lacks {', '.join(lacking)}: upgrade it"
        )
