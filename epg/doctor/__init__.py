"""What `doctor` checks: MPI, cores and rendering, and a user's environment."""
