"""Causal filters over the likelihood tables of a bundle."""
