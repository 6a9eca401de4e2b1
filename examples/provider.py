"""Gives the examples a client: on the simulator by default, and on your key with --live."""

import argparse
import os
import tempfile
from contextlib import contextmanager

from warmfront import Client, WarmfrontError
from warmfront.simulator import Simulator


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--live", action="store_true", help="call the provider with your key")
    return parser


@contextmanager
def open_client(live, script):
    """`script` is what the simulated model says. A simulated run leaves nothing behind."""
    try:
        with Client() if live else _simulated(script) as client:
            yield client
    except WarmfrontError as error:
        raise SystemExit(str(error)) from None


@contextmanager
def _simulated(script):
    print("The provider is simulated, and its replies are scripted. --live uses your key.\n")
    with Simulator(script, keep_requests=False) as simulator, tempfile.TemporaryDirectory() as home:
        os.environ.update(simulator.env())
        with Client(home=home, redis_url=None, claude_platform="anthropic") as client:
            yield client


def cost(usage):
    return (
        f"{usage.calls:,} calls cost ${usage.usd:.4f}, with {usage.cached_share:.0%} of input "
        f"read from cache. Uncached, they would cost ${usage.usd_without_cache:.4f}."
    )
