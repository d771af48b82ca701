"""Recording torch.distributed, by a kernel on each c10d operator and a few thin patches."""
