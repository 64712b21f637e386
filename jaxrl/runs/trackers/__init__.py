"""Sends a run's numbers to TensorBoard, Weights & Biases, MLflow or a user's own code."""
