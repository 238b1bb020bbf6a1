"""The functions that reluc approximates: formulas, callables, tables and networks."""
