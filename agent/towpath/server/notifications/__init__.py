"""Notifications, from the journal to their receivers. Nothing that decides a rollout waits for them.

    notices (journal), silences (heartbeats) -> scribe -> board (a topic) -> couriers -> webhooks, services

All that must outlive a process is on the board, and `tenure` lets one server at a time work on it.
"""
