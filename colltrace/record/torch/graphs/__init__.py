"""CUDA graphs, whose calls pass the dispatcher at their capture, and run at each replay.

A captured call is only kept with its graph (captures.py). Each replay writes the graph's calls as
if they were made then (replays.py).
"""
