"""Files as datasets."""
