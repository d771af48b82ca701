"""What the screens ask of a trace, beside its findings."""
