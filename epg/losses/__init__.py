"""Loss functions that train a policy."""
