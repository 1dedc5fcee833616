"""Time only the pages and lists of the `console` benchmark."""

from benchmarks.console import after_timing_pages

if __name__ == "__main__":
    with after_timing_pages():
        pass
