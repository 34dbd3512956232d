"""Bayesian networks inside normalizing flows and variational autoencoders."""
