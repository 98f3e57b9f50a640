"""One attempt at a handler: its task, its output and its result."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from google.protobuf.timestamp_pb2 import Timestamp

from belfry.agent.v1 import agent_pb2 as pb
from belfry.v1.run_pb2 import OUTPUT_STREAM_STDOUT, OutputChunk

MAX_OUTPUT = 256 << 10
TAIL = 2048

Handler = Callable[["Attempt"], Awaitable[None]]


class Attempt:
    def __init__(self, start: pb.Start) -> None:
        self.start = start
        self.start_time = now()
        self.lost_after = start.lost_after.ToTimedelta().total_seconds()
        self.output = bytearray()
        self.result: pb.Finished | None = None
        self._written, self._tail = 0, bytearray()
        self._task: asyncio.Future[None] | None = None
        self._stopped: tuple[pb.Outcome.ValueType, str] | None = None

    def log(self, line: str) -> None:
        """Adds a line to the output, of which the first 256 KiB are kept."""
        data = f"{line}\n".encode(errors="replace")
        self._written += len(data)
        self._tail = (self._tail + data)[-TAIL:]
        self.output += data[: MAX_OUTPUT - len(self.output)]

    def begin(self, handler: Handler, report: Callable[[pb.Finished], None]) -> None:
        """Runs the handler, and reports when its task has really ended."""
        self._task = asyncio.ensure_future(handler(self))
        timer = None
        if self.start.HasField("timeout"):
            limit = self.start.timeout.ToTimedelta().total_seconds()
            why = f"it took over {limit:g}s"
            timer = asyncio.get_running_loop().call_later(limit, self.stop, pb.OUTCOME_TIMED_OUT, why)

        def ended(task: asyncio.Future[None]) -> None:
            if timer:
                timer.cancel()
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            own = (pb.OUTCOME_FAILED, f"{type(error).__name__}: {error}") if error else (pb.OUTCOME_SUCCEEDED, "")
            report(self.end(*(self._stopped or own)))

        self._task.add_done_callback(ended)

    def stop(self, outcome: pb.Outcome.ValueType, reason: str) -> None:
        """Cancels the task, and again after `kill_grace` in case it is still cleaning up. The first cause counts."""
        if self._task and not self._stopped and self._task.cancel():
            self._stopped = (outcome, reason)
            logging.getLogger("belfry.agent").info("stopping run %s: %s", self.start.run_id, reason)
            asyncio.get_running_loop().call_later(self.start.kill_grace.ToTimedelta().total_seconds(), self.kill)

    def kill(self) -> None:
        if self._task:
            self._task.cancel()

    def end(self, outcome: pb.Outcome.ValueType, reason: str) -> pb.Finished:
        self.result = pb.Finished(
            key=self.start.key,
            outcome=outcome,
            reason=reason[:500].encode(errors="replace").decode(),
            start_time=self.start_time,
            end_time=now(),
            output_bytes=self._written,
            output_tail=chunks(self._tail),
        )
        return self.result


def now() -> Timestamp:
    time = Timestamp()
    time.GetCurrentTime()
    return time


def chunks(data: bytearray) -> list[OutputChunk]:
    return [OutputChunk(stream=OUTPUT_STREAM_STDOUT, data=bytes(data))] if data else []
