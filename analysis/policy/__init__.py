"""Step 4, the policy: from probabilities and a gate score to answer, review or refuse."""
