"""Settings, logging and outside programs."""
