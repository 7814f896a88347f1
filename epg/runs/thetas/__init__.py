"""Saved thetas: their files, the shipped ones, and the original program's format."""
