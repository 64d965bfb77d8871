"""Recording a Python function as a graph, by calling it on stand-ins for its arrays."""
