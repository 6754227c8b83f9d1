"""Label a pile of photos: choose the next ones, keep their labels, and show the progress."""
