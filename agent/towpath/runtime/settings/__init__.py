"""What a process reads from towpath.yaml and TOWPATH_* variables."""
