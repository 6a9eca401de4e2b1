"""Gemini's generateContent and cachedContents APIs."""
