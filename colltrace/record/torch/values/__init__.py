"""The checks of COLLTRACE_VALUES=1: the only code that reads tensors. See docs/values.md."""
