"""The database: connections, hand-written SQL, signed records, models and migrations."""


def is_database_module(name: str) -> bool:
    """Whether the named module is in this package, through which all database calls go."""
    return name.startswith(f"{__name__}.")
