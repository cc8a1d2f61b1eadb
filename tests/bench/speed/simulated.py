"""Many nodes in one process. Each joins, and speaks the agent's protocol on its own connection to NATS.

They start nothing: a task is reported running as soon as it is assigned, and stopped as soon as it is not.
The NATS client here is a minimal one, since the full one would take more CPU than the cluster under test.
"""

import asyncio
import base64
import gc
import json
import random
import resource
import subprocess
import sys
import time
from typing import Any, TypedDict
from urllib.parse import urlsplit

import httpx
import msgspec
import uvloop
from pydantic_core import from_json, to_json

from trimtab.bus import subjects
from trimtab.bus.credentials import new_user_key, sign

CAPACITY = {"cpu": 32, "memory": 128 * 2**30, "disk": 2**40}
# The agent's own intervals.
_RESEND_S = 1.0
_FULL_REPORT_S = 60.0
_JOINS_AT_ONCE = 8


class _Task(TypedDict, total=False):
    id: str
    stop: bool
    reported: int


class _Orders(TypedDict, total=False):
    """What is read of any message. Most of an assignment is for starting programs."""

    position: Any
    accepted_at: float
    heartbeat_s: float
    stats_s: float
    tasks: list[_Task]
    collect: list[str]
    report: str | None
    wants_full_report: bool


_read_orders = msgspec.json.Decoder(_Orders).decode


class Connection(asyncio.Protocol):
    def __init__(self, node):
        self._node, self._unread = node, b""

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        self._node.disconnected()

    def publish(self, subject, message):
        body = to_json(message)
        self.transport.write(b"PUB %b %d\r\n%b\r\n" % (subject.encode(), len(body), body))

    def data_received(self, data):
        data, start = self._unread + data, 0
        while (end := data.find(b"\r\n", start)) >= 0:
            verb, _, rest = data[start:end].partition(b" ")
            following = end + 2
            if verb in (b"MSG", b"HMSG"):
                subject, _, *more, size = rest.split()
                headers = int(more.pop()) if verb == b"HMSG" else 0
                if len(data) < (following := following + int(size) + 2):
                    break
                message = _read_orders(data[end + 2 + headers : following - 2])
                self._node.receive(subject.rpartition(b".")[2], message, *more)
            elif verb == b"PING":
                self.transport.write(b"PONG\r\n")
            elif verb == b"INFO":
                self._introduce(from_json(rest).get("nonce"))
            start = following
        self._unread = data[start:]

    def _introduce(self, nonce):
        if nonce and not self._node.connection:
            signature = base64.urlsafe_b64encode(sign(self._node.seed, nonce.encode())).decode().rstrip("=")
            hello = {"jwt": self._node.jwt, "sig": signature, "verbose": False, "headers": True}
            inbox = subjects.to_node(self._node.name, "*").encode()
            self.transport.write(b"CONNECT %b\r\nSUB %b 1\r\n" % (to_json(hello), inbox))
            self._node.connected(self)


class Node:
    # Between two heartbeats of any node, since it was last asked. This process may be short of CPU.
    longest_silence_s = 0.0

    def __init__(self, number):
        self.name, self.connection, self._silenced = f"sim-{number}", None, False
        self.seed, self._key = new_user_key()
        self._random = random.Random(number)
        self._facts = {
            "capacity": CAPACITY,
            "labels": {"zone": "abc"[number % 3]},
            "address": f"127.{1 + number // 62500}.{number // 250 % 250}.{1 + number % 250}",
            "agent_version": "simulated",
        }
        self._standing, self._heartbeat_s, self._stats_s = {}, 1.0, 1.0
        self._statuses, self._changed, self._collected = {}, {}, set()
        self._reports, self._unanswered, self._wants_full = 0, None, True
        self._patience_s, self._sent = _RESEND_S, {}
        self._loop = asyncio.get_running_loop()

    async def join(self, http):
        while True:
            response = await http.post("/v1/join", json={"name": self.name, "public_key": self._key})
            if response.status_code not in (429, 503):
                break
            await asyncio.sleep(0.2)
        reply = response.raise_for_status().json()
        self.jwt, self._server = reply["jwt"], urlsplit(reply["nats_urls"][0])
        await self._connect()
        self._loop.call_later(self._random.random(), self._beat)
        self._measuring = self._loop.call_later(self._random.random(), self._measure)
        self._loop.call_later(_FULL_REPORT_S, self._report_in_full)

    async def _connect(self):
        await self._loop.create_connection(lambda: Connection(self), self._server.hostname, self._server.port)

    def connected(self, connection):
        self.connection = connection
        self._report()

    def disconnected(self):
        self.connection, self._wants_full = None, True
        if not self._silenced:
            self._reconnecting = self._loop.create_task(self._connect())

    def silence(self):
        self._silenced = True
        self.connection.transport.abort()

    def _send(self, subject, message):
        if self.connection:
            self.connection.publish(subject, message)

    def _beat(self, last_at=None):
        now = time.monotonic()
        Node.longest_silence_s = max(Node.longest_silence_s, now - (last_at or now))
        self._loop.call_later(self._heartbeat_s, self._beat, now)
        self._send(subjects.from_node(self.name, "heartbeat"), self._standing)

    def _measure(self):
        self._measuring = self._loop.call_later(self._stats_s, self._measure)
        each = {
            id: {"cpu": round(self._random.uniform(0.02, 0.1), 3), "memory": 48 * 2**20}
            for id, status in self._statuses.items()
            if status["state"] == "running"
        }
        usage = {name: sum(used[name] for used in each.values()) for name in ("cpu", "memory")}
        stats = {"node": self.name, "time": time.time(), "usage": usage, "allocations": each}
        self._send(subjects.stats(self.name), stats)

    def _report_in_full(self):
        self._loop.call_later(_FULL_REPORT_S, self._report_in_full)
        self._wants_full = True
        self._report()

    def _report(self, repeating=None):
        """One is outstanding at a time, and is sent again until it has a receipt."""
        outstanding = self._unanswered and self._unanswered["id"]
        if outstanding != repeating or not (self._changed or self._collected or self._wants_full):
            return
        self._reports += 1
        tasks = self._changed | (self._statuses if self._wants_full else {})
        report = self._unanswered = {
            "id": str(self._reports),
            "facts": self._facts if self._wants_full else None,
            "tasks": list(tasks.values()),
            "collected": list(self._collected),
        }
        self._sent[report["id"]] = report
        self._send(subjects.from_node(self.name, "report"), report | self._standing)
        self._patience_s = (
            min(2 * self._patience_s, max(_RESEND_S, self._stats_s)) if repeating else _RESEND_S
        )
        self._loop.call_later(self._patience_s, self._report, report["id"])

    def receive(self, kind, message, reply=None):
        if kind == b"assignment":
            self._obey(message)
        elif kind == b"inventory":
            running = [status for status in self._statuses.values() if status["state"] == "running"]
            self._send(reply.decode(), {"tasks": running})
        elif kind == b"receipt":
            if report := self._sent.get(message.get("report")):
                self._sent.clear()
                for status in report["tasks"]:
                    if self._changed.get(status["id"]) is status:
                        del self._changed[status["id"]]
                self._collected.difference_update(report["collected"])
                self._unanswered, self._wants_full = None, self._wants_full and not report["facts"]
            self._wants_full |= message.get("wants_full_report", False)
        self._report()

    def _obey(self, assignment):
        self._standing = {"position": assignment["position"], "accepted_at": assignment.get("accepted_at", 0)}
        if self._stats_s != assignment["stats_s"]:
            # As the agent does, so that the fleet does not report in step.
            self._measuring.cancel()
            self._measuring = self._loop.call_later(
                self._random.random() * assignment["stats_s"], self._measure
            )
        self._heartbeat_s, self._stats_s = assignment["heartbeat_s"], assignment["stats_s"]
        held, self._statuses = self._statuses, {}
        for task in assignment.get("tasks", ()):
            id, state = task["id"], "stopped" if task.get("stop") else "running"
            status = held.get(id) or {"number": task.get("reported", 0), "state": None}
            if status["state"] != state:
                status = {"id": id, "number": status["number"] + 1, "state": state}
                if state == "running":
                    status |= {"healthy": True, "pid": 1000 + len(self._statuses), "dir": f"/work/{id}"}
                self._changed[id] = status
            self._statuses[id] = status
        self._collected.update(assignment.get("collect", ()))


async def _serve(url, secret, count):
    nodes = [Node(number) for number in range(count)]
    waiting = iter(nodes)

    async def join_in_turn():
        headers = {"Authorization": f"Bearer {secret}"}
        async with httpx.AsyncClient(base_url=url, headers=headers, timeout=60, trust_env=False) as http:
            for node in waiting:
                await node.join(http)

    await asyncio.gather(*(join_in_turn() for _ in range(_JOINS_AT_ONCE)))
    # Its input closes when the benchmark ends, however that ends.
    while names := (await asyncio.to_thread(sys.stdin.readline)).split():
        if names == ["?"]:
            print(Node.longest_silence_s, flush=True)
            Node.longest_silence_s = 0.0
        for node in nodes:
            if node.name in names:
                node.silence()


class SimulatedNodes:
    """The process that holds them."""

    def __init__(self, url, join_secret, count):
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.process.stdin.write(json.dumps([url, join_secret, count]) + "\n")

    def silence(self, names):
        self.process.stdin.write(" ".join(names) + "\n")

    def longest_silence_s(self):
        self.process.stdin.write("?\n")
        return float(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # A collection would silence every node at once.
    gc.disable()
    uvloop.run(_serve(*json.loads(sys.stdin.readline())))
