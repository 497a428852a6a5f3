"""A loopback proxy in front of a test's own PostgreSQL, which can cut a connection at COMMIT."""

import socket
import threading
from contextlib import suppress


class CuttingProxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.cut = None
        """"before" or "after": what to do to the next commit."""
        self.cuts = 0
        self.after_cut = lambda: None
        self.refusing = False
        """Hang up on every request, like a server that is away."""
        threading.Thread(target=self._accept, daemon=True).start()

    def url_for(self, url):
        return url.replace(f":{self._server_port}/", f":{self.port}/")

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._server_port))
                except OSError:
                    client.close()
                    continue
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                doomed = threading.Event()
                for pump in (self._requests, self._replies):
                    threading.Thread(
                        target=pump, args=(client, server, doomed), daemon=True
                    ).start()

    def _requests(self, client, server, doomed):
        with suppress(OSError):
            while (data := client.recv(1 << 16)) and not self.refusing:
                if self.cut and is_commit(data):
                    cut, self.cut = self.cut, None
                    self.cuts += 1
                    if cut == "before":
                        break
                    doomed.set()
                server.sendall(data)
        self._hang_up(client, server)
        client.close()

    def _replies(self, client, server, doomed):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                if doomed.is_set():
                    self.after_cut()
                    break
                client.sendall(data)
        self._hang_up(client, server)
        server.close()

    @staticmethod
    def _hang_up(*ends):
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def is_commit(request):
    """`COMMIT`, or the one statement that is a whole commit: its parameters hold its events."""
    return b"COMMIT\0" in request or (b"[[" in request and b'"write"' in request)
