"""Planning and running. Knows shapes and datasets, not node classes."""
