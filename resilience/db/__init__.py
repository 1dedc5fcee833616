"""The database: connections, hand-written SQL, signed records, models and migrations."""


def is_database_module(name: str) -> bool:
    """Whether the module of that name is part of this package. All database calls go through it."""
    return name.startswith(f"{__name__}.")
