"""Plots and reports, made from Datasets and assessments."""
