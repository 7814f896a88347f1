"""Configs, the training loop, test mode, and everything that is stored."""
