"""Bookkeeping in MongoDB: definitions, versions, leases and runs; the embedded server."""
