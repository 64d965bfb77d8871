"""From a kernel's nodes to machine code: lower, schedule, print, compile."""
