"""Running, comparing and timing models that are already written."""
