"""Storing, loading and fingerprinting users' code."""
