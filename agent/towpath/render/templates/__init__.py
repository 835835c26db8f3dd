"""What the OpenShift Template renderer is made of."""
