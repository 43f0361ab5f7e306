"""The climate demo: two small ACE-style emulators of a general circulation model, and their variables."""
