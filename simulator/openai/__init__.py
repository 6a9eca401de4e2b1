"""OpenAI's Responses API, and Chat Completions as other servers speak it."""
