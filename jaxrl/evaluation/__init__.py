"""Trained policies, and their scores."""
