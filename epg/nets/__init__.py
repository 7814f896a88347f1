"""Policies, their action distributions, and normalisers."""
