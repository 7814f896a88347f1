"""Search strategies behind ask and tell. NumPy alone; higher fitness is better."""
