"""Bundled systems whose counterfactual truth is known."""
