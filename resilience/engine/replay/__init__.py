"""One pass over a task: its workflow function, replayed against its checkpoints."""
