"""Faults that only MPI programs have."""
