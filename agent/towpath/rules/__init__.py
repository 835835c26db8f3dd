"""Every decision, as pure functions. No I/O and no clock."""
