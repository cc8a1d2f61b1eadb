"""The calls that the agent makes to the Docker Engine API. They raise EngineUnreachable or EngineRefusal."""

import asyncio
import base64
import contextlib
import io
import json
import struct
import tarfile
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

import aiohttp

from ..system import pauses
from .config import SCRATCH_ONLY, Json, is_podman
from .errors import EngineRefusal, EngineUnreachable

_CALL_S = 120.0
_QUESTION_S = 10.0
_PULL_STALLS_S = _COPY_STALLS_S = 300.0
_NOT_FOUND, _CONFLICT = 404, 409
_FRAME = struct.Struct(">BxxxL")
_OUTPUT_STREAMS = (1, 2)
_NOT_RUNNING = ("created", "exited", "dead", "stopped")
_SMALL_FILE = 4 * 2**20
_KEPT_OUTPUT = 4096


def _has_no_data(labels: dict[str, str]) -> bool:
    return SCRATCH_ONLY.items() <= labels.items()


async def _read_frames(response: aiohttp.ClientResponse, receive: Callable[[list[bytes]], None]) -> None:
    data = b""
    async for chunk in response.content.iter_any():
        data, entries, at = data + chunk, [], 0
        while len(data) - at >= _FRAME.size:
            stream, size = _FRAME.unpack_from(data, at)
            if (end := at + _FRAME.size + size) > len(data):
                break
            if stream in _OUTPUT_STREAMS:
                entries.append(data[end - size : end])
            at = end
        data = data[at:]
        receive(entries)
        await asyncio.sleep(0)


def with_registry(reference: str) -> str:
    """A login is for one registry, so the one that a short name implies has to be spelled out."""
    first, slash, _ = reference.partition("/")
    if slash and (first == "localhost" or "." in first or ":" in first):
        return reference
    return f"docker.io/{'' if slash else 'library/'}{reference}"


def _login_header(login: tuple[str, str] | None, **more: str) -> dict[str, str]:
    auth = json.dumps({"username": login[0], "password": login[1], **more} if login else {})
    return {"X-Registry-Auth": base64.urlsafe_b64encode(auth.encode()).decode()}


async def _json_lines(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
    """They simply end if the engine goes away."""
    with contextlib.suppress(aiohttp.ClientConnectionError):
        async for line in response.content:
            if line.strip():
                yield json.loads(line)


class _ErrorStatus(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class EngineClient:
    def __init__(self, socket: str) -> None:
        self._socket = socket
        # Each running container holds connections open, so their number has no limit.
        connector = aiohttp.UnixConnector(socket, limit=0, force_close=True)
        self._http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        # The engine's own version of the API, once it has been asked.
        self._prefix = ""

    @contextlib.asynccontextmanager
    async def _call(self, timeout_s: float | None, *harmless: int) -> AsyncIterator[asyncio.Timeout]:
        """Stands round every request. An answer with a `harmless` status ends the block quietly."""
        try:
            async with pauses.timeout(timeout_s) as timeout:
                if not self._prefix:
                    self._prefix = f"v{(await self._json('GET', 'version'))['ApiVersion']}/"
                yield timeout
        except _ErrorStatus as error:
            if error.status not in harmless:
                raise EngineRefusal(error.message.strip()) from None
        except (aiohttp.ClientError, TimeoutError, ConnectionError):
            raise EngineUnreachable(f"the container engine at {self._socket} does not answer") from None

    @contextlib.asynccontextmanager
    async def _open(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self._http.request(
            method, f"http://localhost/{self._prefix}{path}", **options
        ) as response:
            if not response.ok:
                said = await response.text(errors="replace")
                is_json = response.content_type == "application/json"
                raise _ErrorStatus(response.status, json.loads(said)["message"] if is_json else said)
            yield response

    async def _json(self, method: str, path: str, **options: Any) -> Any:
        async with self._open(method, path, **options) as response:
            return await response.json(content_type=None)

    async def _ask(self, path: str, *harmless: int, timeout_s: float = _QUESTION_S, **options: Any) -> Any:
        """None after a `harmless` status."""
        async with self._call(timeout_s, *harmless):
            return await self._json("GET", path, **options)
        return None

    async def _order(
        self, method: str, path: str, *harmless: int, timeout_s: float | None = _CALL_S, **options: Any
    ) -> None:
        async with self._call(timeout_s, *harmless), self._open(method, path, **options) as response:
            await response.read()

    async def image(self, reference: str) -> Json | None:
        return cast(Json | None, await self._ask(f"images/{reference}/json", _NOT_FOUND))

    async def image_ids(self) -> set[str]:
        return {image["Id"] for image in await self._ask("images/json", timeout_s=_CALL_S)}

    async def tag(self, image_id: str, name: str) -> None:
        repository, _, tag = name.rpartition(":")
        await self._order("POST", f"images/{image_id}/tag", params={"repo": repository, "tag": tag})

    async def pull(
        self,
        reference: str,
        progress: Callable[[Json], Awaitable[None]],
        login: tuple[str, str] | None = None,
    ) -> None:
        wanted = {"fromImage": with_registry(reference) if login else reference}
        # With no tag, the engine would fetch every one.
        if ":" not in reference.rpartition("/")[2]:
            wanted["tag"] = "latest"
        headers = _login_header(login, serveraddress=wanted["fromImage"].partition("/")[0]) if login else {}
        async with self._call(None):
            try:
                async with (
                    pauses.timeout(_PULL_STALLS_S) as stall,
                    self._open("POST", "images/create", params=wanted, headers=headers) as response,
                ):
                    async for event in _json_lines(response):
                        if failure := (event.get("errorDetail") or {}).get("message") or event.get("error"):
                            raise EngineRefusal(failure.strip())
                        stall.reschedule(asyncio.get_running_loop().time() + _PULL_STALLS_S)
                        await progress(event)
            except TimeoutError:
                raise EngineRefusal(f"nothing arrived for {_PULL_STALLS_S:.0f} s") from None

    async def ask_registry(self, reference: str, login: tuple[str, str] | None) -> None:
        """Raises unless it gives out the image. Docker pulls a digest that it knows without asking."""
        if not is_podman(await self.version()):
            await self._order("GET", f"distribution/{reference}/json", headers=_login_header(login))

    async def create(self, name: str, config: Json) -> None:
        await self._order("POST", "containers/create", params={"name": name}, json=config)

    async def start(self, name: str) -> None:
        await self._order("POST", f"containers/{name}/start")

    async def update(self, name: str, resources: Json) -> None:
        await self._order("POST", f"containers/{name}/update", json=resources)

    async def pause(self, name: str) -> None:
        """One that has ended meanwhile is still enough."""
        await self._order("POST", f"containers/{name}/pause", _NOT_FOUND, _CONFLICT)

    async def inspect(self, name: str) -> Json | None:
        return cast(Json | None, await self._ask(f"containers/{name}/json", _NOT_FOUND))

    async def small_file(self, name: str, path: str) -> bytes:
        """A file of a container, which need not run. Empty if it is missing, large or no plain file."""
        packed = bytearray()
        async with (
            self._call(_QUESTION_S, _NOT_FOUND),
            self._open("GET", f"containers/{name}/archive", params={"path": path}) as response,
        ):
            while len(packed) < _SMALL_FILE and (more := await response.content.readany()):
                packed += more
        with (
            contextlib.suppress(tarfile.TarError),
            tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as tar,
        ):
            if (member := tar.next()) and member.isfile() and (file := tar.extractfile(member)):
                return file.read(_SMALL_FILE)
        return b""

    async def copy(self, source: str, path: str, target: str, folder: str, *, if_there: bool = False) -> None:
        """Copies a path of one container into a folder of another. Neither need run."""
        async with (
            self._call(_COPY_STALLS_S, *[_NOT_FOUND] * if_there) as stall,
            self._open("GET", f"containers/{source}/archive", params={"path": path}) as packed,
        ):

            async def passing() -> AsyncIterator[bytes]:
                async for chunk in packed.content.iter_any():
                    stall.reschedule(asyncio.get_running_loop().time() + _COPY_STALLS_S)
                    yield chunk

            route, tar = f"containers/{target}/archive", {"Content-Type": "application/x-tar"}
            await self._json("PUT", route, params={"path": folder}, data=passing(), headers=tar)

    async def wait(self, name: str) -> None:
        """Returning proves no exit: an engine that shuts down ends the call too."""
        await self._order("POST", f"containers/{name}/wait", _NOT_FOUND, timeout_s=None)

    async def hears_of_oom_kill(self, name: str) -> bool:
        """Waits for one in that container, or for the stream's end. The engine remembers recent ones."""
        wanted = {"since": "1", "filters": json.dumps({"container": [name], "event": ["oom"]})}
        async with self._call(None), self._open("GET", "events", params=wanted) as response:
            async for line in response.content:
                # The filter takes any name that begins so.
                if line.strip() and json.loads(line)["Actor"]["Attributes"].get("name") == name:
                    return True
        return False

    async def signal(self, name: str, signal: str) -> None:
        await self._order("POST", f"containers/{name}/kill", _NOT_FOUND, _CONFLICT, params={"signal": signal})

    async def remove_labelled(self, labels: dict[str, str], *, data_is_copied: bool = False) -> None:
        for container in await self._labelled(labels):
            how = {"force": 1, "v": int(data_is_copied or _has_no_data(container["Labels"]))}
            await self._order("DELETE", f"containers/{container['Id']}", _NOT_FOUND, params=how)

    async def _labelled(self, labels: dict[str, str], **more: list[str]) -> list[Json]:
        filters = json.dumps({"label": [f"{label}={value}" for label, value in labels.items()], **more})
        return list(await self._ask("containers/json", params={"all": 1, "filters": filters}))

    async def running(self, labels: dict[str, str]) -> list[str]:
        """The names of the containers with these labels that run."""
        found = await self._labelled(labels, status=["running", "paused"])
        return [container["Names"][0].lstrip("/") for container in found]

    async def stopped(self, labels: dict[str, str]) -> dict[str, dict[str, str]]:
        """The ids of the containers with these labels that do not run, each with all its labels."""
        # Sorted out here, since an engine refuses to filter by a state that it does not have.
        found = (each for each in await self._labelled(labels) if each["State"] in _NOT_RUNNING)
        return {container["Id"]: container["Labels"] for container in found}

    async def remove_stopped(self, name: str, labels: dict[str, str]) -> None:
        """Leaves it if it has been started meanwhile."""
        how = {"v": int(_has_no_data(labels))}
        await self._order("DELETE", f"containers/{name}", _NOT_FOUND, _CONFLICT, params=how)

    async def remove_image(self, reference: str, *, every_name: bool = False) -> None:
        """Leaves it if a container uses it, whoever's that is."""
        how = {"force": int(every_name)}
        await self._order("DELETE", f"images/{reference}", _NOT_FOUND, _CONFLICT, params=how)

    async def is_used(self, image_id: str) -> bool:
        return bool(await self._labelled({}, ancestor=[image_id]))

    async def network(self, name: str) -> Json | None:
        return cast(Json | None, await self._ask(f"networks/{name}", _NOT_FOUND))

    async def create_network(self, config: Json) -> None:
        await self._order("POST", "networks/create", json=config)

    async def remove_network(self, name: str) -> None:
        await self._order("DELETE", f"networks/{name}", _NOT_FOUND)

    async def info(self) -> Json:
        return dict(await self._ask("info"))

    async def version(self) -> Json:
        return dict(await self._ask("version"))

    async def stats(self, name: str, receive: Callable[[Json], None]) -> None:
        async with self._call(None), self._open("GET", f"containers/{name}/stats?stream=1") as response:
            async for sample in _json_lines(response):
                receive(sample)

    async def logs(
        self, name: str, since: int, receive: Callable[[list[bytes]], None], *, follow: bool
    ) -> None:
        """Hands over entries in batches. Each is a timestamp, a space, and a line or a part of one."""
        wanted = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow), "since": since}
        async with (
            self._call(None if follow else _CALL_S, _NOT_FOUND),
            self._open("GET", f"containers/{name}/logs", params=wanted) as response,
        ):
            await _read_frames(response, receive)

    async def execute(
        self, name: str, command: list[str], variables: list[str], timeout_s: float
    ) -> tuple[int | None, bytes]:
        """Its exit code and the end of its output. After a TimeoutError the command is still running."""
        wanted = {"Cmd": command, "Env": variables, "AttachStdout": True, "AttachStderr": True}
        output = bytearray()

        def keep(entries: list[bytes]) -> None:
            output.extend(b"".join(entries))
            del output[:-_KEPT_OUTPUT]

        async with self._call(_QUESTION_S):
            created = await self._json("POST", f"containers/{name}/exec", json=wanted)
        path = f"exec/{created['Id']}"
        async with (
            self._call(_QUESTION_S) as engine_answers,
            self._open("POST", f"{path}/start", json={}) as response,
        ):
            engine_answers.reschedule(asyncio.get_running_loop().time() + timeout_s + _QUESTION_S)
            with contextlib.suppress(TimeoutError):
                async with pauses.timeout(timeout_s):
                    await _read_frames(response, keep)
                    while (state := await self._json("GET", f"{path}/json"))["Running"]:
                        await asyncio.sleep(0.02)
                    return state["ExitCode"], bytes(output)
        raise TimeoutError

    async def attach(
        self, name: str, command: list[str], variables: list[str], size: tuple[int, int] | None
    ) -> tuple[str, asyncio.StreamReader, asyncio.StreamWriter]:
        """Starts a command, on a terminal if given its rows and columns. Returns its id and streams."""
        terminal: Json = {"Tty": True, "ConsoleSize": size} if size else {}
        streams = dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True)
        wanted = {"Cmd": command, "Env": variables, **streams, **terminal}
        async with self._call(_QUESTION_S):
            created = await self._json("POST", f"containers/{name}/exec", json=wanted)
            # aiohttp cannot hand over the connection, to close its input and go on reading.
            reader, writer = await asyncio.open_unix_connection(self._socket)
            body = json.dumps(terminal)
            writer.write(
                f"POST /exec/{created['Id']}/start HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
                f"Upgrade: tcp\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
                f"{body}".encode()
            )
            try:
                status = (await reader.readline()).decode(errors="replace").partition(" ")[2].strip()
                if not status.startswith(("101", "200")):
                    raise EngineRefusal(f"the engine answered {status or 'nothing'}")
                while (await reader.readline()).strip():
                    pass
            except BaseException:
                writer.close()
                raise
        return created["Id"], reader, writer

    async def resize(self, command_id: str, rows: int, columns: int) -> None:
        path, size = f"exec/{command_id}/resize", {"h": rows, "w": columns}
        await self._order("POST", path, timeout_s=_QUESTION_S, params=size)

    async def exit_code_of(self, command_id: str) -> int:
        """Waits for it, as a command may close its output and go on."""
        pause_s = 0.01
        while True:
            state = await self._ask(f"exec/{command_id}/json")
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            await asyncio.sleep(pause_s := min(pause_s * 2, 1.0))

    async def close(self) -> None:
        await self._http.close()
