"""The `dataflow` command: parse, call the public interface, render."""
