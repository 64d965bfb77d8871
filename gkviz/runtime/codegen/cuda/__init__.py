"""From the loop IR to CUDA C, and to the launches that run it."""
