"""Checks of the data: related photos, strays, doubtful labels, and what to label next."""
