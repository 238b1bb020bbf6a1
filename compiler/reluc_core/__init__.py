"""The compiler proper: targets, fitting, proofs, the IR, topologies and passes."""
