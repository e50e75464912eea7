"""The `distilled` model: a small student of `accurate`. Inference needs only `model.py`."""
