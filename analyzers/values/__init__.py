"""Which rank went wrong first? The checks of a job that ran with COLLTRACE_VALUES=1."""
