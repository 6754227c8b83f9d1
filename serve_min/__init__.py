"""Photo bytes to an answer, and an HTTP server for it. A copy of this folder runs alone."""
