"""What differs between a good run and a bad one?

result       what a comparison returns
runs         the comparison: which steps are compared, and what cannot be
steps        the differences in times and in calls
environment  those in settings, versions and hosts
"""
