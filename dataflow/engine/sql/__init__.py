"""SQL over any stores, in DuckDB."""
