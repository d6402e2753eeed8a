"""An ASGI app with one route for each thing that an app may do to a listener."""

import ssl

import trio
import trustme


async def wait_until(condition):
    while not condition():
        await trio.sleep(0.005)


class Tls:
    def __init__(self, folder):
        self._authority = trustme.CA()
        issued = self._authority.issue_cert("127.0.0.1")
        self.settings = {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}
        issued.cert_chain_pems[0].write_to_path(self.settings["tls_cert"])
        issued.private_key_pem.write_to_path(self.settings["tls_key"])

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._authority.configure_trust(context)
        return context


class Site:
    def __init__(self):
        self.scopes = []
        self.errors = []
        self.writes = 0
        self.release = trio.Event()
        self.disconnected = trio.Event()

    async def wait_stalled(self):
        seen = 0
        while not seen or seen != self.writes:
            seen = self.writes
            await trio.sleep(0.05)

    async def __call__(self, scope, receive, send):
        self.scopes.append(scope)
        try:
            await self._route(scope["path"], receive, send)
        except BaseException as error:
            self.errors.append(error)
            raise

    async def _route(self, path, receive, send):
        async def start(status=200, headers=()):
            await send({"type": "http.response.start", "status": status, "headers": headers})

        async def write(body, more=True):
            await send({"type": "http.response.body", "body": body, "more_body": more})
            self.writes += 1

        async def reply(body, status=200):
            await start(status, [(b"content-length", b"%d" % len(body))])
            await write(body, more=False)

        async def watch():
            while (await receive())["type"] != "http.disconnect":
                pass
            self.disconnected.set()

        match path:
            case "/echo":
                body = bytearray()
                while (message := await receive())["type"] == "http.request":
                    body += message["body"]
                    if not message["more_body"]:
                        return await reply(bytes(body))
                self.disconnected.set()
            case "/block":
                await self.release.wait()
                await reply(b"released")
            case "/stream":
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(watch)  # ends by itself when the response does
                    await start()
                    await write(b"first")
                    await self.release.wait()
                    await write(b"last", more=False)
            case "/watch":
                await watch()
            case "/silent-stream":
                await start()
                await watch()
            case "/burst":
                await start()
                for _ in range(300):
                    await write(b"x")
                await write(b"", more=False)
            case "/endless":
                await start()
                while True:
                    await write(bytes(65536))
            case "/no-content":
                await start(204)
                await write(b"", more=False)
            case "/own-framing":
                await start(200, [(b"transfer-encoding", b"chunked"), (b"connection", b"close")])
                await write(b"hello", more=False)
            case "/refuse":
                await trio.sleep(0.02)  # long enough for the upload to back up
                await reply(b"too large", 413)
            case "/crash":
                raise KeyError("boom")
            case "/forget":
                pass
            case "/split-header":
                await start(200, [(b"location", b"/\r\nset-cookie: stolen")])
            case "/crash-midway":
                await start()
                await write(b"first")
                raise KeyError("boom")
            case "/short-body":
                await start(200, [(b"content-length", b"10")])
                await write(b"first")
                await write(b"", more=False)
            case _:
                await reply(b"hello")
