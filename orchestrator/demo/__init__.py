"""What `warmfront demo` runs: eight agents that study a made-up stock."""
