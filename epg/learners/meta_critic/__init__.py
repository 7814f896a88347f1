"""The `meta-critic` loss: a family's critic and actor teach a fresh policy its task."""
