"""What users write with. Importing it needs no settings and no database."""
