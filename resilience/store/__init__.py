"""The database, its schema and the signatures on what it holds."""
