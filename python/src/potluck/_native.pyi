from typing import Any, final

VERSION: str
BODY_BYTES: int

@final
class Terms:
    def __init__(
        self,
        *,
        at_once: int | None,
        cpus: int,
        memory: str | None,
        disk: str | None,
        gpus: int,
        time: str | None,
        require: str | None,
        network: bool,
        tries: int,
    ) -> None: ...

@final
class Object:
    @property
    def id(self) -> int: ...

@final
class Calls:
    def __init__(
        self,
        terms: Terms,
        *,
        program: str,
        home: str | None,
        local_cpus: int,
        name: str,
        share: bool | None,
        hosts: list[str] | None,
        software: str,
        env: list[tuple[str, str]],
    ) -> None: ...
    def job(self) -> str: ...
    def is_shared(self) -> bool: ...
    def cpus(self, terms: Terms) -> list[int]: ...
    def set_interpreter(
        self, command: list[str], body: bytes, objects: list[Object], code_folders: list[tuple[str, bool]]
    ) -> None: ...
    def object(self, bytes: bytes) -> Object: ...
    def submit(self, id: int, body: bytes, objects: list[Object]) -> None: ...
    def may_have_started(self, id: int) -> bool: ...
    def withdraw(self, id: int) -> bool: ...
    def abort(self) -> None: ...
    def interrupt(self) -> None: ...
    def wait(self) -> list[tuple[Any, ...]]: ...
    def close(self, is_cancelled: bool) -> list[tuple[Any, ...]]: ...
