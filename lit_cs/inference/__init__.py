"""Predictions for new rows, from a checkpoint or from any model's scores. Nothing here needs Lightning."""
