"""Compiled programs, which any two runs share if they trace to the same thing."""
