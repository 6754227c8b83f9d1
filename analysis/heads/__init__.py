"""Step 1, the head: from features to logits."""
