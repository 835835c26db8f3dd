"""What `towpath serve` runs: the HTTP API, on one shared follower of the journal and one way to sign in."""
