"""Running a pinned program as a host, and being the owner's browser when it asks for one."""

import asyncio
import os
import pty
import re
import signal
from contextlib import ExitStack, suppress

from tests.support.agents import pinned
from tests.support.web import approve_url

_AUTHORIZE = re.compile(rb"(http://[\w.:]+/oauth/authorize\?[!-~]+)[\x00-\x20]")
# Or `claude -p` begins without a server that is still starting.
PATIENT = {"MCP_TIMEOUT": "90000", "MCP_CONNECT_TIMEOUT_MS": "90000", "MCP_CONNECTION_NONBLOCKING": "false"}


async def run(name, *arguments, env, cwd, approve=False, terminal=False, expect=0):
    """Its standard output. With `approve`, the first authorization URL that it prints is approved."""
    output, errors, asked = bytearray(), bytearray(), asyncio.Queue()

    async def collect(stream, into):
        while chunk := await stream.read(65536):
            into += chunk
            if found := _AUTHORIZE.search(into):
                asked.put_nowait(found[1].decode())

    async def browse():
        await approve_url(await asked.get())

    with ExitStack() as stack:
        stdin = asyncio.subprocess.DEVNULL
        if terminal:
            primary, stdin = pty.openpty()
            stack.callback(os.close, primary)
            stack.callback(os.close, stdin)
        pipes = {"stdin": stdin, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            pinned(name), *arguments, env=env, cwd=cwd, start_new_session=True, **pipes
        )
        try:
            async with asyncio.timeout(200), asyncio.TaskGroup() as tasks:
                browser = tasks.create_task(browse()) if approve else None
                await asyncio.gather(collect(process.stdout, output), collect(process.stderr, errors), process.wait())
                if browser:
                    browser.cancel()
        except TimeoutError:
            pass
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    assert process.returncode == expect, (output + errors).decode(errors="replace")
    return output.decode()
