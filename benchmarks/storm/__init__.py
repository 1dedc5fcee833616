"""The shipped workflows under one seeded storm, on each system in turn."""
