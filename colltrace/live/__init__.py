"""Following a job while it runs, and ending one that colltrace launched."""
