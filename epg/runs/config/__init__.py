"""Presets, config files and options, and the limits on what they may ask for."""
