"""Optimal piecewise-linear fits."""
