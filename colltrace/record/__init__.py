"""All that runs inside a job. It never communicates, and never lets its own error reach the job."""
