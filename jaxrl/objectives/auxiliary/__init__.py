"""Losses that train something else, or any network."""
