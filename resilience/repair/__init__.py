"""What operators do to a task: pause, resume, cancel, edit, rewind, fork and answer."""
