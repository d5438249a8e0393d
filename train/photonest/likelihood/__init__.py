"""The likelihood of recorded delays: the quantum filter, and the distribution of a single delay."""
