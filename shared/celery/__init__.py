"""The Celery app, its transport, and the sending of tasks."""
