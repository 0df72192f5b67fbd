"""The `onrecord` command, and other programs, in processes of its own."""

import asyncio
import os
import re
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress

ONRECORD = (sys.executable, "-m", "store.cli")


def variables_for(settings):
    """The environment that gives a process these settings."""
    given = {name: value for name, value in settings.items() if value is not None}
    return {f"ONRECORD_{name.upper()}": str(value) for name, value in given.items()}


async def execute(*command, variables=None, code=0, typed=b"", cwd=None):
    """Run a program to its end, and give its standard output and its standard error."""
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | (variables or {}), cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    out, errors = map(bytes.decode, await process.communicate(typed))
    assert process.returncode == code, out[-2000:] + errors[-3000:]
    return out, errors


async def onrecord(variables, *arguments, code=0):
    """Run a command to its end, and give what it printed: standard error if it is to fail."""
    out, errors = await execute(*ONRECORD, *arguments, variables=variables, code=code)
    return errors if code else out


class Process:
    """`serve` or `worker`. Entering waits until it says that it is ready."""

    def __init__(self, variables, *arguments, log=None):
        self.variables = variables
        self.arguments = arguments
        self.log = log
        self.process = None

    async def __aenter__(self):
        try:
            assert await self.start(), self.printed
        except BaseException:
            await self.stop(signal.SIGKILL)
            raise
        return self

    async def __aexit__(self, *_):
        await self.stop(signal.SIGKILL)

    async def start(self):
        """False if it exited instead."""
        self.process = await asyncio.create_subprocess_exec(
            *ONRECORD,
            *self.arguments,
            env=os.environ | self.variables,
            stdout=PIPE,
            stderr=self.log,
        )
        self.printed = ""
        async for line in self.process.stdout:
            self.printed += line.decode()
            if ready := re.search(r"listening on (\S+)|worker is running", self.printed):
                self.url = ready[1]
                return True
        await self.process.wait()
        return False

    def send(self, number):
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    async def stop(self, number=signal.SIGTERM):
        self.send(number)
        await self.process.communicate()
        return self.process.returncode
