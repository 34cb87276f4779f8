"""What a package builds on to add a file format or a store."""

from dataflow.stores.formats.files import Format
from dataflow.stores.formats.packing import Source
from dataflow.stores.formats.text import whole_lines
from dataflow.stores.simple import SimpleStore

__all__ = ["Format", "SimpleStore", "Source", "whole_lines"]
