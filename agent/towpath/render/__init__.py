"""Files in, Kubernetes objects out."""
