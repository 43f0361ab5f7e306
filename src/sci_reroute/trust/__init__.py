"""How far to trust an answer: support, entanglement, the pathway's gain and what the pathway leaves over."""
