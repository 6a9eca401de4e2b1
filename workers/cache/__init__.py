"""The provider's prompt cache: a plan for each call, keep-alive and warm-up."""
