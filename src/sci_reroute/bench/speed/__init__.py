"""`reroute bench speed`: ReRoute beside the code that users would otherwise run."""
