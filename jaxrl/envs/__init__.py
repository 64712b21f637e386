"""The Gymnasium edge, spaces and compiled tasks. Nothing is imported here, so that workers start without JAX."""
