"""Labeled delay streams and the windows sampled from them."""
