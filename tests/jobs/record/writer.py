"""Writes calls as fast as it can, with no torch, and keeps in a file how many it has issued.

writer.py COUNT_FILE CALLS
"""

import mmap
import os
import sys

from colltrace.format.records import Signature
from colltrace.record.config import Config, read_config
from colltrace.record.recording import RankInfo, Recording

config = Config(read_config().folder, cap_bytes=1 << 40)
Config.segment_bytes = 1 << 15
recording = Recording(config, RankInfo("torch", "python", "job", 0, 1))
recording.journal.define(Signature(1, "barrier"))
count = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 8)
issued = memoryview(count).cast("q")
for _ in range(int(sys.argv[2])):
    issued[0] = recording.writer.issue(1, 1) + 1
