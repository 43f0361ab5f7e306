"""Every published benchmark, with its peers and its pretraining. Only `cli` imports it."""
