"""Ways to lay a piecewise-linear function out as a ReLU network."""
