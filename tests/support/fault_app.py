"""Tools that record each start, and that wait for a test to let them end."""

import ctypes
import os
import time
from pathlib import Path

from support.scripts import agent
from warmfront import tool
from warmfront.shared.store.wave_lock import WaveLocks


def _started(name):
    with Path(os.environ["FAULT_FOLDER"], "starts").open("a") as starts:
        starts.write(f"{name}\n")


def _wait_for(name):
    _started(name)
    while not Path(os.environ["FAULT_FOLDER"], f"{name}.open").exists():
        time.sleep(0.05)
    return f"{name} ended"


def starts(folder):
    path = Path(folder, "starts")
    return path.read_text().splitlines() if path.exists() else []


def open_gates(folder, *names):
    for name in names:
        Path(folder, f"{name}.open").touch()


@tool
def quick(name: str) -> str:
    """Ends at once."""
    _started(name)
    return f"{name} ended"


@tool
def pay(name: str) -> str:
    """Must not be repeated."""
    return _wait_for(name)


@tool(idempotent=True)
def read(name: str) -> str:
    """May be repeated."""
    return _wait_for(name)


@tool
def crunch(seconds: int) -> str:
    """Holds the GIL, as a C extension may."""
    _started("crunch")
    ctypes.PyDLL(None).sleep(seconds)
    return "crunched"


clerk = agent(name="clerk", tools=[quick, pay, read])
cruncher = agent(name="cruncher", tools=[crunch])

if os.environ.get("FAULT_HOLD_CALLBACK"):
    _commit = WaveLocks.commit

    def _held_commit(self, lock, *arguments):
        """A chord's callback lasts milliseconds, so this holds it open for a test to kill."""
        if lock.frontier:
            _wait_for("callback")
        return _commit(self, lock, *arguments)

    WaveLocks.commit = _held_commit
