"""What turns a batch into new params. `Minimize` takes gradient steps, and the rest compose it."""
