"""Estimation runs, which connect a reader, the estimator and the writers."""
