"""Start and watch the processes of a job."""
