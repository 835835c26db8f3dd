"""What the coordinator's rows share: installations without Kubernetes, and the bare loop that they race."""
