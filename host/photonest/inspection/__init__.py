"""Statistics and faults of a recording, and its compatibility with a model."""
