"""Says whether a live object is healthy. Nothing here talks to a cluster or reads a clock."""
