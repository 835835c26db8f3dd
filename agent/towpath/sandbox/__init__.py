"""Local clusters with a simulated node, and the demo."""
