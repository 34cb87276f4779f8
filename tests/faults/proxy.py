"""Stands between dataflow and a server, knows which process asks what, and can hold or cut any request."""

import os
import select
import socket
import struct
import threading
from contextlib import suppress

from tests.faults import wire

BEFORE, DURING, AFTER = MOMENTS = "before", "during", "after"  # the server's work on a request


class Stop:
    """Holds one request at one moment, until the fault has struck."""

    def __init__(self, moment):
        self.moment, self.reached, self._released = moment, threading.Event(), threading.Event()
        self.pid, self._cut = None, False

    def release(self, cut=False):
        self._cut = self._cut or cut
        self._released.set()

    def cuts(self, moment):
        if moment != self.moment or self.reached.is_set():
            return False
        self.reached.set()
        self._released.wait()
        return self._cut


class Proxy:
    """`watch(session, pid, database, name)` hears each request, and may return a Stop for it.

    Each command leads a session, which its workers share.
    """

    def __init__(self, database, path, server_path, watch):
        self._database, self._server_path, self._watch = database, str(server_path), watch
        self._clients, self.barred = {}, None
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def bar(self, session):
        """Cuts the session's connections, and refuses new ones while it is `barred`."""
        self.barred = session
        for client, owner in list(self._clients.items()):
            if owner == session:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            pid, _, _ = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            self._clients[client] = session = os.getsid(pid)
            if session != self.barred:
                server.connect(self._server_path)
                self._relay(client, server, session, pid)
        self._clients.pop(client, None)

    def _relay(self, client, server, session, pid):
        stop, answered = None, True
        while True:
            ready = select.select([client, server], [], [])[0][0]
            if not (data := ready.recv(2**17)):
                return
            if ready is server:
                if stop and stop.cuts(AFTER):
                    client.sendall(data[: len(data) // 2])
                    return
                client.sendall(data)
            else:
                if answered:
                    name = wire.name_of(self._database, data)
                    stop = name and self._watch(session, pid, self._database, name)
                if stop and stop.cuts(BEFORE):
                    return
                server.sendall(data)
                if stop and stop.cuts(DURING):
                    return
            answered = ready is server
