"""Calls, sizes, times and waits in words."""
