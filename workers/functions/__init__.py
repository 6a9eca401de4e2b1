"""Function steps and conditions: a user's code, called with a job's values."""
