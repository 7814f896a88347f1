"""Drivers: what an epoch of each algorithm does."""
