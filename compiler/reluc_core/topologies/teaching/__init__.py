"""The lecture's constructions: bumps, Barron's sampled layer and a one-neuron ResNet."""
