"""Proving the journal: verifying it, exporting it, and reading a chain with its hashes."""
