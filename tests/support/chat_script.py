"""A user's script in embedded mode: `python -m support.chat_script SESSION MESSAGE [ENDING]`."""

import multiprocessing
import os
import sys
import time

from support.scripts import agent
from warmfront import Client, Tool

session, message, *ending = sys.argv[1:]


def whoami():
    return str(os.getpid())


def hang():
    print("hanging", flush=True)
    time.sleep(600)


def fork():
    child = multiprocessing.get_context("fork").Process(target=whoami)
    child.start()
    child.join()
    return f"child left with {child.exitcode}"


tools = [Tool(function.__name__, function=function) for function in (whoami, hang, fork)]
client = Client()
job = client.session(agent(tools=tools), session).send(message)
if ending == ["close"]:
    with client:
        print(job.result(90).text)
else:
    print(job.result(90).text)
