"""Dataflow beside its peers, on one server. Run `bin/benchmark --help`."""
