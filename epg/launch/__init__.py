"""The command line. `commands.py` has the options, and each longer body a file or a folder."""
