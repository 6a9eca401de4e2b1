"""The likely bill of a job, before it is submitted."""
