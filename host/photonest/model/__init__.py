"""The integer model: its description, its arithmetic and its file. Needs NumPy alone."""
