"""The PostgreSQL and MySQL stores."""
