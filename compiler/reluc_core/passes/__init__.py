"""Graph rewrites that keep the function the same."""
