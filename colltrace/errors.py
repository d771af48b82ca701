"""The errors that a user can cause, and so must be able to understand."""


class ColltraceError(Exception):
    """Something cannot be done. The message names the cause and, where there is one, the cure."""


class DamagedFileError(ColltraceError):
    """One file cannot be read. Readers skip it and say so."""
