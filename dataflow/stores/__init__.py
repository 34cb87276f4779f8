"""Where records are kept: one dataset interface, and file formats."""
