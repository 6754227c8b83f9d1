"""`Fitted` to typed figures and findings. No English."""
