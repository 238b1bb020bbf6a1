"""The graph of layers that every network is held in, and what can be computed from it."""
