"""A page of weft-httpd's, in headless Chromium, talks to its /ws. DevTools runs the scripts."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
import websockets

from pki import pki
from support import HTTPD, IS_ROOT, port_of
from harness.program import Program, wait_for

HELPERS = """
var next = (socket, name) => new Promise(done => socket.addEventListener(name, done, {once: true}));
var ending = async socket => {
  const event = await next(socket, "close");
  return [event.code, event.wasClean];
};
var dial = async host => {
  const socket = new WebSocket(`${location.protocol.replace("http", "ws")}//${host}/ws`);
  socket.binaryType = "arraybuffer";
  await Promise.race([next(socket, "open"), next(socket, "close")]);
  return socket;
};
var echo = async (socket, sent) => {
  socket.send(sent);
  const {data} = await next(socket, "message");
  if (typeof sent == "string") return data === sent;
  return data.byteLength == sent.length && new Uint8Array(data).every((byte, i) => byte == sent[i]);
};
"""

CONVERSE = """(async () => {
  const socket = await dial(location.host);
  const bytes = Uint8Array.from({length: 1000000}, (_, i) => Math.imul(i * i, 2654435761) >>> 24);
  const echoes = [];
  for (const message of ["", "héllo €𝄞", "€".repeat(200000), bytes])
    echoes.push(await echo(socket, message));
  socket.close(4000, "done");
  return [echoes, socket.extensions.split(";")[0], await ending(socket)];
})()"""


@contextmanager
def chromium(profile):
    """Gives the URL of its DevTools."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
               "--disable-background-networking", "--disable-component-update", "--disable-sync",
               f"--user-data-dir={profile}", *["--no-sandbox"] * IS_ROOT, "--no-proxy-server",
               "--ignore-certificate-errors", "--remote-debugging-port=0", "about:blank"]
    announcement = profile / "DevToolsActivePort"
    with subprocess.Popen(command, start_new_session=True) as browser:
        try:
            wait_for(lambda: announcement.exists() and len(announcement.read_text().split()) == 2,
                     "Chromium's DevTools", 90)
            yield "ws://127.0.0.1:{}{}".format(*announcement.read_text().split())
        finally:
            os.killpg(browser.pid, signal.SIGKILL)


class Tab:
    def __init__(self, devtools):
        self.devtools, self.session, self.calls = devtools, {}, 0

    async def call(self, method, **params):
        self.calls += 1
        await self.devtools.send(json.dumps({"id": self.calls, "method": method, "params": params}
                                            | self.session))
        while (reply := json.loads(await self.devtools.recv())).get("id") != self.calls:
            pass
        assert "result" in reply and "exceptionDetails" not in reply["result"], reply
        return reply["result"]

    async def evaluate(self, script):
        reply = await self.call("Runtime.evaluate", expression=script, awaitPromise=True,
                                returnByValue=True)
        return reply["result"].get("value")

    async def open(self, url):
        target = await self.call("Target.createTarget", url="about:blank")
        self.session = await self.call("Target.attachToTarget", flatten=True, **target)
        assert "errorText" not in await self.call("Page.navigate", url=url)
        assert await self.evaluate("location.href") == url
        await self.evaluate(HELPERS)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_page_exchanges_messages_and_hears_of_shutdown(scheme, tmp_path):
    tls = ["--tls-cert", pki() / "localhost.pem", "--tls-key", pki() / "localhost.key"]

    async def browse(server, url):
        async with websockets.connect(url, ping_interval=None, open_timeout=None) as devtools:
            tab = Tab(devtools)
            await tab.open(f"{scheme}://127.0.0.1:{port_of(server)}/")
            assert await tab.evaluate(CONVERSE) == [[True] * 4, "permessage-deflate", [4000, True]]
            # The same server under another name is another origin.
            assert await tab.evaluate("dial(`localhost:${location.port}`)"
                                      ".then(socket => socket.readyState == WebSocket.CLOSED)")
            await tab.evaluate("dial(location.host).then(socket => { last = ending(socket); })")
            counters = await asyncio.to_thread(server.stop)
            assert await tab.evaluate("last") == [1001, True]
            assert (counters["ws_opened"], counters["ws_refusals"]) == (2, 1)

    with (Program([HTTPD, "--listen", "127.0.0.1:0", *tls * (scheme == "https")]) as server,
          chromium(tmp_path) as url):
        asyncio.run(asyncio.wait_for(browse(server, url), 120))
