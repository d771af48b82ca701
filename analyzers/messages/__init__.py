"""Does every send have its receive, and do the two fit?"""
