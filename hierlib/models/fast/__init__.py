"""The `fast` model: a classifier over hashed n-grams. Inference needs only `model.py`."""
