"""How long a step takes, where that time goes, and what has changed. It stands on `timing`.

series     the time of each step, from what the one reading of the files keeps
noise      whether two series of times differ by more than a busy machine explains
onset      the steps in which a whole job is slower than it was
sites      call sites, and the stretches of code between them
points     one rank's way from call to call, and the stack samples along it
tally      one rank's time in each call site and stretch
breakdown  the same for a job, from a few of its ranks
samples    the line that stack samples show in a stretch
matching   which call sites and stretches of two breakdowns are the same
calls      the calls that differ between two breakdowns
changes    the times that do
"""
