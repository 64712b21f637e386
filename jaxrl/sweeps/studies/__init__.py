"""Searches a recipe's keywords with Optuna."""
