"""Emulators, pathways and rerouting: the method itself, on torch alone."""
