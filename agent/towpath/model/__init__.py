"""Documents, releases, events and journal facts. No I/O."""
