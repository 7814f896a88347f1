"""Executors. No other folder knows of MPI or pathos."""
