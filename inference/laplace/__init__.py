"""Gaussian approximations to a posterior. They shape proposals and nothing else."""
