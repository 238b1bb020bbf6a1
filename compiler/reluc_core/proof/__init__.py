"""Error bounds: proved in exact arithmetic, measured for a runtime's rounding."""
