"""The rows that a running task writes, as plain records with their signatures."""
