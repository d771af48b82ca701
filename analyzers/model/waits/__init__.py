"""The wait-for graph: its nodes, its edges, its limits, and the shapes that checks read from it."""
