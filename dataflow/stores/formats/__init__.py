"""The file formats that records are imported from and exported to."""
