"""Estimation from live photon streams. `session`, `tcp` and their imports need NumPy alone."""
