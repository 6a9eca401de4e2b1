import time


def wait_until(condition, seconds=30.0, every=0.02):
    """Returns the condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still false after {seconds} s"
        time.sleep(every)
    return value


def events_of(source, kind):
    """The events of one type, from an ended job or from a session's trace."""
    events = source.trace() if hasattr(source, "trace") else source.events()
    return [event for event in events if event.type == kind]
