"""Batch readers for files of delays and time tags."""
