"""Soft actor-critic, as an algorithm and as a baseline within a lifetime."""
