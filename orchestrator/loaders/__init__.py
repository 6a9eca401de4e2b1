"""Reads users' files: agents and pipelines in YAML, their tools' modules, and inputs."""
