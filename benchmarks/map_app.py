"""The worker's module for `map.py`."""


def order_of(item: str) -> dict[str, int]:
    return {"order": int(item.split()[1])}
