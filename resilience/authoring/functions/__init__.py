"""The functions behind agents, tools and workflows: their kinds, names and instances."""
