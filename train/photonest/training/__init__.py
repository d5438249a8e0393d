"""Seeded, resumable training."""
