"""The rollout loop, the training loop, scores and saving."""
