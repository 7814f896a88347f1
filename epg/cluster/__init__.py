"""Batch jobs, and a check of the machines that they run on."""
