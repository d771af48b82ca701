"""Why does the job hang? Follows the wait-for graph to a rank, a device, a cycle or a call."""
