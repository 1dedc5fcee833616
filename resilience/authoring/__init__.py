"""The decorators, handles and values with which users write workflows.

Importing this package needs no settings and no database.
"""
