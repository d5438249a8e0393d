"""The host's side of the compact core: its capacity, the model image, and loading."""
