"""A real PostgreSQL on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from support.cluster import free_port
from support.programs import require
from support.waiting import wait_until


class Postgres:
    def __init__(self, *options, port=None, user="warmfront", password="pg-s3cret"):
        """`options` are settings, as NAME=VALUE."""
        # Debian keeps the server's programs off the path.
        initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        self.programs = Path(initdb or require("initdb")).resolve().parent
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="warmfront-pg-")), port or free_port()
        self._login = f"{user}:{password}"
        self._options = ["listen_addresses=127.0.0.1", "unix_socket_directories=", *options]
        # The server refuses to run as root.
        self._as = {"user": pwd.getpwnam("nobody").pw_uid} if os.getuid() == 0 else {}
        (self.folder / "password").write_text(password)
        shutil.chown(self.folder, self._as.get("user", os.getuid()))
        command = ["-D", "data", "-U", user, "--pwfile=password", "-A", "scram-sha-256"]
        self._spawn("initdb", *command, "-E", "UTF8", "--no-sync").wait()
        self.start()

    def url(self, database):
        return f"postgresql://{self._login}@127.0.0.1:{self.port}/{database}"

    def new_database(self, name=None):
        name = name or f"test_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        settings = [word for option in self._options for word in ("-c", option)]

        def answers():
            # It refuses to start while a process of the killed server is still on its way out.
            if self.server is None or self.server.poll() is not None:
                self.server = self._spawn("postgres", "-D", "data", "-p", str(self.port), *settings)
            try:
                psycopg.connect(self.url("postgres")).close()
            except psycopg.OperationalError:
                return False
            return True

        self.server = None
        wait_until(answers, 60)

    def kill(self):
        """Every process of it, with no chance to write anything."""
        if self.server.poll() is not None:
            return
        self.signal("KILL")
        self.server.wait()

    def signal(self, name):
        pid = str(self.server.pid)
        self.server.send_signal(signal.SIGSTOP)  # So that it starts no more.
        children = subprocess.run(["pgrep", "-P", pid], capture_output=True).stdout.split()
        subprocess.run(["kill", f"-{name}", pid, *children], capture_output=True)

    def close(self):
        self.server.send_signal(signal.SIGQUIT)
        self.server.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [self.programs / program, *arguments]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._as)
