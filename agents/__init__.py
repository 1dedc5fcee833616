"""The shipped workflows. In a clone, add yours beside them: `resilience up` loads this folder."""
