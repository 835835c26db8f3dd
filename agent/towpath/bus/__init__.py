"""The event log, on Kafka or SQLite, and the signatures on its records."""
