"""An agent for asyncio handlers, by docs/agent-protocol.md. A handler that blocks the loop delays its heartbeats."""

import asyncio
import itertools
import logging
import random
import secrets
import signal
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping

import grpc

from attempt import Attempt, Handler, chunks
from belfry.agent.v1 import agent_pb2 as pb
from belfry.agent.v1.agent_pb2_grpc import AgentServiceStub
from connection import SERVERS, authorization, connect

SILENCE = 2.5
TICK = 0.05
KEPT_OUTPUTS = 100
CHANGES_OF_LEADER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL)

log = logging.getLogger("belfry.agent")


class Agent:
    """What outlasts a session: the attempts, the lease and the epochs."""

    def __init__(self, name: str, handlers: Mapping[str, Handler], *, service: str = "", slots: int = 16) -> None:
        self.name, self.handlers, self.service, self.slots = name, handlers, service, slots
        self.incarnation = secrets.randbits(64) or 1
        self.held: dict[int, Attempt] = {}
        self.acknowledged: OrderedDict[int, Attempt] = OrderedDict()
        self.epochs: dict[str, int] = {}
        self.lease_from = time.monotonic()
        self.draining = False
        self.session: Session | None = None

    async def run(self) -> None:
        """Works until TERM or INT, and then drains."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.drain)
        async with asyncio.TaskGroup() as tasks:
            dialling = tasks.create_task(self._stay_connected())
            while not self._has_drained():
                await asyncio.sleep(TICK)
                self._enforce_lease()
            dialling.cancel()

    def drain(self) -> None:
        self.draining = True
        if self.session:
            self.session.beat()

    def running(self) -> list[Attempt]:
        return [attempt for attempt in self.held.values() if not attempt.result]

    def lease_age(self) -> float:
        return time.monotonic() - self.lease_from

    def take(self, start: pb.Start) -> None:
        attempt, handler = Attempt(start), self.handlers.get(start.handler)
        if not handler:
            self._report(attempt.end(pb.OUTCOME_FAILED, "this agent does not offer the job's action"))
        elif self.draining or len(self.running()) >= self.slots or self.lease_age() >= attempt.lost_after * 2 / 3:
            self._report(attempt.end(pb.OUTCOME_DECLINED, "the agent is draining, full or out of touch"))
        else:
            attempt.begin(handler, self._report)
            self._send(pb.AgentMessage(started=[pb.Started(key=start.key, start_time=attempt.start_time)]))
        self.held[start.key.id] = attempt

    def forget(self, attempt_id: int) -> None:
        if attempt := self.held.pop(attempt_id, None):
            self.acknowledged[attempt_id] = attempt
        if len(self.acknowledged) > KEPT_OUTPUTS:
            self.acknowledged.popitem(last=False)

    def _report(self, result: pb.Finished) -> None:
        self._send(pb.AgentMessage(finished=[result]))

    def _send(self, message: pb.AgentMessage) -> None:
        # Otherwise the next session sends it, after its Welcome.
        if self.session and self.session.welcomed:
            self.session.outbox.put_nowait(message)

    def _enforce_lease(self) -> None:
        for attempt in self.running():
            if attempt.start.rerun and self.lease_age() >= attempt.lost_after * 2 / 3:
                attempt.stop(pb.OUTCOME_UNKNOWN, "no leader answered in time")
                if self.lease_age() >= attempt.lost_after * 5 / 6:
                    attempt.kill()

    def _has_drained(self) -> bool:
        if not self.draining or self.running():
            return False
        told = self.session is not None and self.session.knows_of_drain
        return (told and not self.held) or self.lease_age() > (30 if self.held else 5)

    async def _stay_connected(self) -> None:
        pause = 0.1
        for number, server in enumerate(itertools.cycle(SERVERS), start=1):
            self.session = session = Session(self, server)
            try:
                await session.run(number)
            except* grpc.aio.AioRpcError as errors:
                for error in errors.exceptions:
                    if isinstance(error, grpc.aio.AioRpcError):
                        log.warning("%s: %s", server, error.details())
                        pause = pause if error.code() in CHANGES_OF_LEADER else 4
            except* (TimeoutError, ConnectionError) as errors:
                log.warning("%s: %s", server, str(errors.exceptions[0]) or "no answer")
            session.outbox.put_nowait(None)
            self.session = None
            if session.welcomed:
                pause = 0.1
            elif number % len(SERVERS) == 0:
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, 2)


class Session:
    """One OpenSession stream."""

    def __init__(self, agent: Agent, server: str) -> None:
        self.agent, self.server = agent, server
        self.outbox: asyncio.Queue[pb.AgentMessage | None] = asyncio.Queue()
        self.welcomed = self.knows_of_drain = False
        self._last_beat = self._last_start = 0
        # When each unanswered heartbeat was sent, and whether it told of the drain. The Hello counts as number 0.
        self._sent: dict[int, tuple[float, bool]] = {}

    async def run(self, number: int) -> None:
        async with connect(self.server) as channel, asyncio.TaskGroup() as tasks:
            call = AgentServiceStub(channel).OpenSession(self._messages(number), metadata=authorization())
            async with asyncio.timeout(SILENCE) as silence:
                async for message in call:
                    if message.HasField("welcome"):
                        self._welcome(message.welcome)
                        tasks.create_task(self._keep_beating())
                    if message.HasField("welcome") or message.heartbeat:
                        self._answered(message.heartbeat)
                        silence.reschedule(asyncio.get_running_loop().time() + SILENCE)
                    self._obey(message)
                    for read in message.reads:
                        tasks.create_task(self._send_output(read))
            # Raising it cancels the session's tasks.
            raise ConnectionError("the session has ended")

    def beat(self) -> None:
        if self.welcomed:
            self._last_beat += 1
            self._sent[self._last_beat] = (time.monotonic(), self.agent.draining)
            change = pb.Availability(draining=True) if self.agent.draining else None
            self.outbox.put_nowait(pb.AgentMessage(availability=change, heartbeat=self._last_beat))

    async def _messages(self, number: int) -> AsyncIterator[pb.AgentMessage]:
        agent = self.agent
        hello = pb.Hello(
            name=agent.name,
            incarnation=agent.incarnation,
            session=number,
            service=agent.service,
            slots=agent.slots,
            handlers=list(agent.handlers),
            version="python-example",
            held=[pb.HeldAttempt(key=one.start.key, ended=one.result is not None) for one in agent.held.values()],
        )
        self._sent[0] = (time.monotonic(), agent.draining)
        yield pb.AgentMessage(hello=hello, availability=pb.Availability(draining=agent.draining))
        while message := await self.outbox.get():
            yield message

    def _welcome(self, welcome: pb.Welcome) -> None:
        if welcome.epoch < self.agent.epochs.get(welcome.cluster, 0):
            raise ConnectionError(f"{welcome.leader} no longer leads")
        self.agent.epochs[welcome.cluster], self.welcomed = welcome.epoch, True
        log.info("connected to %s, led by %s", self.server, welcome.leader)
        for attempt in self.agent.held.values():
            started = pb.Started(key=attempt.start.key, start_time=attempt.start_time)
            result = attempt.result
            self.outbox.put_nowait(pb.AgentMessage(finished=[result]) if result else pb.AgentMessage(started=[started]))

    async def _keep_beating(self) -> None:
        while True:
            self.beat()
            # Half a second is a sixth of the least `lost_after` that a job can have.
            await asyncio.sleep(0.5)

    def _answered(self, heartbeat: int) -> None:
        if heartbeat in self._sent:
            self.agent.lease_from, self.knows_of_drain = self._sent[heartbeat]
            self._sent = {number: sent for number, sent in self._sent.items() if number > heartbeat}

    def _obey(self, message: pb.LeaderMessage) -> None:
        agent = self.agent
        for attempt_id in message.acknowledged:
            agent.forget(attempt_id)
        for start in message.starts:
            is_new = start.key.id > self._last_start and start.key.id not in agent.held
            if start.incarnation == agent.incarnation and is_new:
                self._last_start = start.key.id
                agent.take(start)
        for stop in message.stops:
            if attempt := agent.held.get(stop.id):
                attempt.stop(pb.OUTCOME_CANCELLED, "it was cancelled")

    async def _send_output(self, read: pb.ReadOutput) -> None:
        attempt = self.agent.held.get(read.id) or self.agent.acknowledged.get(read.id)

        async def pieces() -> AsyncIterator[pb.SendOutputRequest]:
            yield pb.SendOutputRequest(read_id=read.read_id, gone=attempt is None)
            sent = 0
            while attempt:
                is_last, new = attempt.result is not None or not read.follow, attempt.output[sent:]
                if new:
                    sent += len(new)
                    yield pb.SendOutputRequest(chunks=chunks(new))
                if is_last:
                    return
                await asyncio.sleep(TICK)

        try:
            async with connect(self.server) as channel:
                await AgentServiceStub(channel).SendOutput(pieces(), metadata=authorization())
        except grpc.aio.AioRpcError as error:
            log.warning("could not send output: %s", error.details())
