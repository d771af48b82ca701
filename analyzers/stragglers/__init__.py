"""Who slows the job, and by how much?

find        which of the findings below a trace gets, and what could not be checked
suspects    which ranks stand out by their delay, and in which steps
places      between which calls they lose the time, and who waits for them
reasons     whether the device or the host is slow, and whether the program plans the delay
slow_ranks  the finding that names them
no_culprit  the findings for imbalance and slow transfer
slowdown    the note for a whole job that turns slow in mid-run
wording     what all these findings share
"""
