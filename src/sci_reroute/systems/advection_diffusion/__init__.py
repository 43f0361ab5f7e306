"""The advection-diffusion experiment of the paper: equation, data, demo and benchmark."""
