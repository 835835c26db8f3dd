"""The Kubernetes API: applying, inventories, health and watches."""
