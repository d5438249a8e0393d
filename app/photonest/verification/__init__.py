"""The equivalence check: every implementation of a model must produce the same integers."""
