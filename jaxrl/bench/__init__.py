"""Times objectives and training loops on the device at hand."""
