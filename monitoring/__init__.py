"""What an operator sees: logs, probes, Prometheus metrics, spans and Flower."""
