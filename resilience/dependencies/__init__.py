"""The breakers and limits of the services that steps call."""
