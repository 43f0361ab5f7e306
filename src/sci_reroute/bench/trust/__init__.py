"""Small systems with known counterfactuals, on which the gain and the checks are benchmarked."""
