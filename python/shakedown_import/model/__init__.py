"""Loads the user's model, and makes it run on the CPU as rank 0 of a job."""
