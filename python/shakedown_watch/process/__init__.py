"""A rank as a process: its link to the worker, its place in the job, and its end."""
