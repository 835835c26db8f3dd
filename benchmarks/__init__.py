"""What `make bench` runs: Towpath against its baselines, on real clusters and a real broker."""
