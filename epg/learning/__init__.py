"""A lifetime: a fresh policy learns one task."""
