"""Environments of every kind behind `make`. Nothing is imported here, so that workers start without JAX.

`gym` is the Gymnasium edge, `compiled` is the compiled side, and `adapters` brings in other suites. What they share is
at this level. So are `tasks` and `to_gymnasium`, whose paths must not change: saved Gymnasium specs record them.
"""
