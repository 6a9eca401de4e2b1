"""Paid calls that test what Warmfront assumes of a provider, for `doctor --live`."""
