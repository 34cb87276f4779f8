"""Where parts run: in local processes, or on a cluster."""
