"""Fitting, as plain functions from data to modules."""
