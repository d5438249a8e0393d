"""Estimates as tables in files."""
