"""What `doctor` checks: MPI, cores, rendering, compiling, and a user's environment."""
