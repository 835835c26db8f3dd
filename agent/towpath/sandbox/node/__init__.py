"""The one simulated part: it stands in for a scheduler, a kubelet and a cloud, and runs no container.

It shares no code with kube/, which it is there to test.
"""
