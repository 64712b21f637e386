"""Reinforcement-learning objectives as pure functions, and agents composed from them."""

__version__ = "0.1.0"
