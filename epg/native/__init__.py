"""Turns a JAX function on small arrays into one piece of machine code, which runs without JAX."""
