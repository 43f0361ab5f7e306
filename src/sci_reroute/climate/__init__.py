"""Climate science that needs no emulator: radiation, scores and cyclones."""
