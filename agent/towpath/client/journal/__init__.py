"""The journal as it lies on the bus: its entries, their parts and links, and checkpoints."""
