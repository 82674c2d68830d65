"""Stock's pipelines, and a JIT for linalg."""
