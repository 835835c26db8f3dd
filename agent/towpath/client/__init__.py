"""Sending requests and following the journal."""
