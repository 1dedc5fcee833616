"""Pure decisions and shared vocabulary. No I/O: time and chance are arguments."""
