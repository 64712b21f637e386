"""Losses that train a policy."""
