"""The engine, which runs one pass of a task: replay, side effects, retries and fallbacks."""
