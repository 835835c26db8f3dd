"""Promotes one pinned release through many Kubernetes clusters."""

__version__ = "0.5.0"
