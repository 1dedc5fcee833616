"""A Django database backend for the embedded store. Django requires it to be a package."""
