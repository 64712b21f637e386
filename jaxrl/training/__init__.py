"""The training loop. `train.py` is the way in."""
