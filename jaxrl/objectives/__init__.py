"""Losses as pure functions of params, one to a file."""
