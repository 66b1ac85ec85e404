"""What each task is, and how a request becomes a job that is known to be valid."""
