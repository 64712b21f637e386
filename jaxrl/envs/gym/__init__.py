"""The Gymnasium edge: environments stepped on the host. Nothing is imported here, so workers start without JAX."""
