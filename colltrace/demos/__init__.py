"""Small real jobs for `colltrace demo`. They are run as programs, and never imported."""
