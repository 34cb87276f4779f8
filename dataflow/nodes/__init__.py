"""The documents that users hold."""
