"""From a function of one input to a stored network with its error bound."""
