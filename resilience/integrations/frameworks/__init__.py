"""What the integrations with other frameworks share."""
