"""What is stored: sessions' logs, jobs, runs, events and usage."""
