"""Other suites of environments as ours, one a file."""
