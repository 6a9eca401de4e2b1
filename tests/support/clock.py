import time

TICK = 15.0


class FakeClock:
    """Epoch seconds that pass when a test says so, with timed work run along the way."""

    def __init__(self):
        self.now = time.time()
        self.on_tick = lambda: None

    def __call__(self):
        return self.now

    def advance(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + TICK)
            self.on_tick()
