"""Where a job's time goes. Each module builds on those before it.

times   when one rank worked, and when it was blocked in a call
device  on a GPU: whether the device had work queued, and which waiting it may have filled
steps   where each rank's steps begin
calls   calls as numbers that match across ranks, and who waited for whom in them
survey  the one reading of the files: work by step, and the calls of a sample of steps
delays  how much longer than its peers each rank worked
clocks  one time for all ranks
replay  the sampled steps, run again with other durations
gains   what the job would gain without some ranks' delay

thresholds  how much time must be lost to be worth telling
"""
