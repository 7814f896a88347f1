"""Batch jobs: what `submit` checks, asks for and writes."""
