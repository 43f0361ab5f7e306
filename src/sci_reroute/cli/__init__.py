"""The `reroute` command. Modules here import torch and xarray only inside their commands."""
