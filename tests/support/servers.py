"""Throwaway PostgreSQL, PgBouncer and Redis servers on free loopback ports.

No server outlives the process that started it, even one that is killed. Use one as a context
manager, or call `start` and `close`; `stop`, `kill` and `restart` keep its port and its folder.
"""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

START_SECONDS = 60
# The pipe closes when its owner dies, however it dies. A line on it means "stand down".
WATCHDOG = 'read -r line || { kill -s "$1" "$2"; sleep 1; rm -rf "$3"; }'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    stop_signal = signal.SIGINT
    kill_signal = signal.SIGKILL

    def __init__(self, *, durable=False):
        self.durable = durable
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"onrecord-{type(self).__name__.lower()}-"))
        self.account = {}
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def start(self):
        if self.process:
            return self
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, cwd=self.folder, **self.account
            )
        target = [self.kill_signal.name.removeprefix("SIG"), str(self.process.pid), self.folder]
        self.watchdog = subprocess.Popen(
            ["sh", "-c", WATCHDOG, "watchdog", *target],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        deadline = time.monotonic() + START_SECONDS
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        return self

    def stop(self):
        """Shut down in good order."""
        self._end(self.stop_signal)

    def kill(self):
        """End at once, as in a crash."""
        self._end(self.kill_signal)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        """End the server and delete its data."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _leave_root(self):
        """PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() == 0:
            try:
                user = pwd.getpwnam("postgres")
            except KeyError:
                user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self.account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def _end(self, how):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self.watchdog.communicate(b"\n")
            self.process = None


class Postgres(Server):
    # Immediate shutdown: no checkpoint, recovery on the next start, and no orphaned backends.
    kill_signal = signal.SIGQUIT

    def __init__(self, *, durable=False):
        super().__init__(durable=durable)
        self.url = self._url("postgres")
        self._numbers = itertools.count(1)
        self._leave_root()

    @staticmethod
    def program():
        debian = Path("/usr/lib/postgresql").glob("*/bin/postgres")
        newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
        return shutil.which("postgres") or newest

    def create_database(self, like="template1"):
        """The URL of a new database: an empty one, or a copy of the one with that name or URL."""
        name = f"test_{next(self._numbers)}"
        address = ("-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres")
        self._run("createdb", *address, "--template", like.rpartition("/")[2], name)
        return self._url(name)

    def copy_to_replica(self):
        """Take the copy that `fail_over` goes back to. Whatever is committed later, it lacks."""
        address = ("-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres")
        self._run("pg_basebackup", *address, "-D", "replica", "--checkpoint=fast", "--no-sync")

    def fail_over(self):
        """Crash, and come back at the same address as the replica."""
        self.kill()
        shutil.rmtree(self.folder / "data")
        (self.folder / "replica").rename(self.folder / "data")
        self.start()

    def command(self):
        data = self.folder / "data"
        if not data.exists():
            options = ["--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
            self._run("initdb", "-D", data, "-U", "postgres", *options)
        return [
            self.program(),
            *("-D", data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""),
            *("-c", "max_connections=300", "-c", f"fsync={'on' if self.durable else 'off'}"),
        ]

    def ready(self):
        with suppress(FileNotFoundError):
            lines = (self.folder / "data" / "postmaster.pid").read_text().split()
            return lines[:1] == [str(self.process.pid)] and lines[-1] == "ready"
        return False

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _run(self, tool, *arguments):
        command = [Path(self.program()).resolve().with_name(tool), *arguments]
        subprocess.run(
            command, check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self.account
        )


class PgBouncer(Server):
    """With its default settings, and so few connections that clients in transaction mode share."""

    def __init__(self, postgres, mode):
        super().__init__()
        self.postgres = postgres
        self.mode = mode
        self._leave_root()

    @staticmethod
    def program():
        return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

    def create_database(self):
        return self.postgres.create_database().replace(f":{self.postgres.port}/", f":{self.port}/")

    def command(self):
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            f"pool_mode = {self.mode}\ndefault_pool_size = {30 if self.mode == 'session' else 3}\n"
        )
        return [self.program(), "pgbouncer.ini"]

    def ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False


class Redis(Server):
    """Unless it is durable, it comes back from a restart empty."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    @staticmethod
    def program():
        return shutil.which("redis-server")

    def command(self):
        return [
            self.program(),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--save", ""),
            *("--appendonly", "yes" if self.durable else "no", "--appendfsync", "always"),
        ]

    def ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(16) == b"+PONG\r\n"
        return False


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.program():
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    if not Redis.program():
        pytest.skip("redis-server is not installed")
    with Redis() as server:
        yield server
