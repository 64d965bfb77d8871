"""Reports on what a graph or a plan does when it runs."""
