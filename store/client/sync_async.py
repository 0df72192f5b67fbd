"""One implementation for blocking and async callers.

All logic is written as coroutines over an `Io`. The blocking `Io` never suspends, so a blocking
caller runs a coroutine to its end in one step, with no event loop.
"""

import inspect
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, cast, overload

import httpx2

P = ParamSpec("P")
T = TypeVar("T")


class BackgroundTask(Protocol):
    def done(self) -> bool: ...
    def cancel(self) -> object: ...


class _Thread(threading.Thread):
    def done(self) -> bool:
        return not self.is_alive()

    def cancel(self) -> None:
        """Nothing can stop a thread: its work has to end by itself."""


class Io(Protocol):
    """Blocking or async I/O, straight on httpx2's transports: its clients' extras cost time."""

    cancellations: tuple[type[BaseException], ...]

    def start(self, work: Coroutine[Any, Any, None]) -> BackgroundTask: ...
    async def send(self, request: httpx2.Request) -> httpx2.Response: ...
    async def read(self, response: httpx2.Response) -> bytes: ...
    def chunks(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]: ...
    async def release(self, response: httpx2.Response) -> None: ...
    async def sleep(self, seconds: float) -> None: ...
    async def call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any: ...


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return function(**arguments)
    except SystemExit as error:
        if threading.current_thread() is threading.main_thread():
            raise  # It may be a signal handler's.
        # Left unanswered, the call would be claimed and run again without end.
        raise RuntimeError(f"The tool exited: {error.code}") from error


class BlockingIo:
    def __init__(self, transport: httpx2.BaseTransport) -> None:
        self._transport = transport
        self.cancellations: tuple[type[BaseException], ...] = ()

    def start(self, work: Coroutine[Any, Any, None]) -> BackgroundTask:
        thread = _Thread(target=run_sync, args=(work,), daemon=True)
        thread.start()
        return thread

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        return self._transport.handle_request(request)

    async def read(self, response: httpx2.Response) -> bytes:
        return response.read()

    async def chunks(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
        for chunk in response.iter_bytes():
            yield chunk

    async def release(self, response: httpx2.Response) -> None:
        response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 (no event loop is running this)

    async def call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        return _call(function, arguments)


class AsyncIo:
    def __init__(self, transport: httpx2.AsyncBaseTransport) -> None:
        import asyncio  # Blocking callers need not pay for importing it.

        self._transport = transport
        self._asyncio = asyncio
        self.cancellations: tuple[type[BaseException], ...] = (asyncio.CancelledError,)

    def start(self, work: Coroutine[Any, Any, None]) -> BackgroundTask:
        return self._asyncio.create_task(work)

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        return await self._transport.handle_async_request(request)

    async def read(self, response: httpx2.Response) -> bytes:
        return await response.aread()

    def chunks(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
        return response.aiter_bytes()

    async def release(self, response: httpx2.Response) -> None:
        await response.aclose()

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(**arguments)
        result = await self._asyncio.to_thread(_call, function, arguments)
        return await result if inspect.isawaitable(result) else result


class Blocking:
    """Marks an object whose operations return their results."""


class Async:
    """Marks an object whose operations are awaited."""


def run_sync(steps: Coroutine[Any, Any, T]) -> T:
    try:
        steps.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise AssertionError("A blocking operation was suspended.")


def iter_sync(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield run_sync(items.asend(None))
    except StopAsyncIteration:
        return
    finally:
        run_sync(items.aclose())


class _Method:
    def __init__(self, method: Callable[..., Any], unwrap: Callable[[Any], Any]) -> None:
        self._async = method
        self._blocking = update_wrapper(lambda *a, **k: unwrap(method(*a, **k)), method)
        self.__doc__ = method.__doc__

    def _bound(self, instance: object) -> Any:
        if instance is None:
            return self
        method = self._blocking if isinstance(instance, Blocking) else self._async
        return MethodType(method, instance)


class operation(_Method, Generic[P, T]):  # noqa: N801 (it is used as a decorator)
    """An async method, which is a plain method on a Blocking object."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        super().__init__(method, run_sync)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Async, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bound(instance)


class iteration(_Method, Generic[P, T]):  # noqa: N801 (it is used as a decorator)
    """A method that gives an async iterator, or a plain iterator on a Blocking object."""

    def __init__(self, method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]]) -> None:
        super().__init__(method, iter_sync)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(self, instance: Async, owner: type) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bound(instance)
