"""The lecture's constructions: bumps, Barron's sampled layer and the one-neuron residual network."""
