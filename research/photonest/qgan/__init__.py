"""Quantum GANs on a simulated noisy device. They have no firmware stage."""
