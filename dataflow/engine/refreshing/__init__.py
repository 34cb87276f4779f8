"""Lineage, and the refreshes that it allows."""
