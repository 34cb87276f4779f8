"""Values, field paths, `where` and schemas. No I/O."""
