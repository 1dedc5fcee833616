"""The storm: run the example workflows on each system, under the same seeded faults."""
