"""Real servers under faults, and a checker of what their clients saw. See `__main__`."""
