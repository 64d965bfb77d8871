"""What a program costs, going by its shapes alone: parameters, FLOPs and bytes, by scope."""
