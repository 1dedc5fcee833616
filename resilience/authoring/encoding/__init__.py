"""How a codec keeps a Python value exact in JSON, and compares stored inputs."""
