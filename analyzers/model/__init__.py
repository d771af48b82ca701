"""Facts that several checks share. Nothing here builds a finding."""
