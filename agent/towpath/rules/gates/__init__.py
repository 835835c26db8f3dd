"""Gates. Each is a function of one `Entry` that gives None when open, and else says what it waits for."""
