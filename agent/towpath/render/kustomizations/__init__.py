"""What the Kustomize renderer is made of."""
