"""Step 2, calibration: from logits to probabilities."""
