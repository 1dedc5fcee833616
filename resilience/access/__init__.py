"""Users, tokens and roles, the masking of sensitive values, and the audit log."""
