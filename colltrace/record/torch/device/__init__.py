"""Learning what a GPU has done with the calls that were queued on it.

The job's threads leave markers around each call (markers.py). One thread of the recorder's looks
at them (monitor.py), works out which calls are finished (progress.py) and when (clock.py).
"""
