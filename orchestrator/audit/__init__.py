"""Asks the real model whether editing changed what it would do next."""
