"""Estimators that the network is measured against."""
