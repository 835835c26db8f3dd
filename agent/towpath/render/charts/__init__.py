"""What the Helm renderer is made of."""
