"""Scripts that measure accuracy, time and memory."""
