"""Creates a job, runs it and follows it. Usage: python3 client.py [NAME_TO_GREET]"""

import asyncio
import sys
import uuid

import grpc
from google.protobuf.duration_pb2 import Duration

from belfry.v1.job_pb2 import Job, Schedule, ShellAction
from belfry.v1.job_service_pb2 import ApplyJobsRequest, ApplyOutcome, RunJobRequest
from belfry.v1.job_service_pb2_grpc import JobServiceStub
from belfry.v1.run_pb2 import RUN_STATE_SUCCEEDED, RunState
from belfry.v1.run_service_pb2 import StreamLogsRequest, WatchRunsRequest
from belfry.v1.run_service_pb2_grpc import RunServiceStub
from connection import SERVERS, authorization, connect

JOB = Job(
    name="greet-from-python",
    schedule=Schedule(cron="0 9 * * MON-FRI", zone="Europe/Berlin"),
    params={"name": "world"},
    shell=ShellAction(command='echo "Hello, $BELFRY_PARAM_NAME"; sleep 1; echo Goodbye'),
    timeout=Duration(seconds=60),
)


async def main(name: str) -> int:
    token = authorization()
    async with connect(SERVERS[0]) as channel:
        jobs, runs = JobServiceStub(channel), RunServiceStub(channel)

        # Unlike CreateJob, this may be repeated.
        applied = await jobs.ApplyJobs(ApplyJobsRequest(jobs=[JOB]), metadata=token, timeout=30)
        print(applied.results[0].name, ApplyOutcome.Name(applied.results[0].outcome))

        # Sent again with the same request_id, as after UNAVAILABLE, it would start no second run.
        request = RunJobRequest(name=JOB.name, params={"name": name}, request_id=str(uuid.uuid4()))
        run = await jobs.RunJob(request, metadata=token, timeout=30)

        async for chunk in runs.StreamLogs(StreamLogsRequest(name=run.id, follow=True), metadata=token):
            print(chunk.text or chunk.data.decode(errors="replace"), end="", flush=True)

        # This stream ends with the run's final state.
        async for update in runs.WatchRuns(WatchRunsRequest(name=run.id), metadata=token):
            run = update
        print(run.id, RunState.Name(run.state), run.reason)
        return 0 if run.state == RUN_STATE_SUCCEEDED else 3


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "world")))
    except grpc.aio.AioRpcError as error:
        sys.exit(f"error: {error.code().name}: {error.details()}")
