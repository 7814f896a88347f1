"""What learns within a lifetime: the contract, how it is compiled, and the built-in learners."""
