"""Which clips are in which step, and on which rank."""
