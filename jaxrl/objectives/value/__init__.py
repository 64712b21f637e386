"""Losses that train a value function or a critic."""
