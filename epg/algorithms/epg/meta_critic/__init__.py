"""Meta-training of the `meta-critic` loss, by gradient and by evolution at once."""
