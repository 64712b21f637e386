"""Recorded experience from files, arrays and Minari, read as transitions."""
