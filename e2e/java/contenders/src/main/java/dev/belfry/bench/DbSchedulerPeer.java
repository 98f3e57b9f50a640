package dev.belfry.bench;

import com.github.kagkarlsson.scheduler.Scheduler;
import com.github.kagkarlsson.scheduler.task.CompletionHandler;
import com.github.kagkarlsson.scheduler.task.ExecutionContext;
import com.github.kagkarlsson.scheduler.task.Task;
import com.github.kagkarlsson.scheduler.task.TaskInstance;
import com.github.kagkarlsson.scheduler.task.helper.Tasks;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.stream.IntStream;

/** The peer db-scheduler, with lock-and-fetch. A job is a row that each run moves a second on. */
final class DbSchedulerPeer implements Peer {
  private static final int THREADS = 50;
  private static final Duration POLLING_INTERVAL = Duration.ofMillis(20);
  private static final int WARM_UP_JOBS = 1000;
  private static final int WARM_UP_ROUNDS = 45;

  /** The columns that it uses, and only the index that polling needs. */
  private static final String SCHEMA =
      """
      CREATE TABLE scheduled_tasks (
        task_name text, task_instance text, PRIMARY KEY (task_name, task_instance),
        execution_time timestamptz NOT NULL, version bigint NOT NULL, picked boolean NOT NULL,
        picked_by text, task_data bytea, priority smallint, consecutive_failures int,
        last_heartbeat timestamptz, last_success timestamptz, last_failure timestamptz);
      CREATE INDEX ON scheduled_tasks (execution_time)
      """;

  private final Task<Void> task = Tasks.custom("measured", Void.class).execute(this::run);
  private final Database database;
  private final Scheduler scheduler;
  private volatile Instant lastRound;

  DbSchedulerPeer(Database database) throws SQLException {
    this.database = database;
    database.execute(SCHEMA);
    scheduler =
        Scheduler.create(database.pool(THREADS), task)
            .threads(THREADS)
            .pollingInterval(POLLING_INTERVAL)
            .pollUsingLockAndFetch(0.5, 4.0)
            .build();
    scheduler.start();
  }

  @Override
  public void warmUp() throws InterruptedException, SQLException {
    // They are all overdue, so that they run without a pause.
    long first = System.currentTimeMillis() - WARM_UP_ROUNDS * 1000L;
    store("warm-up", WARM_UP_JOBS, first, WARM_UP_ROUNDS);
    Tally.waitForStarts((long) WARM_UP_JOBS * WARM_UP_ROUNDS);
  }

  @Override
  public long schedule(int jobs, long firstMillis, int rounds) throws SQLException {
    store("job", jobs, firstMillis, rounds);
    return firstMillis;
  }

  private void store(String prefix, int jobs, long firstMillis, int rounds) throws SQLException {
    Instant first = Instant.ofEpochMilli(firstMillis);
    lastRound = first.plusSeconds(rounds - 1);
    scheduler.scheduleBatch(
        IntStream.range(0, jobs).mapToObj(number -> task.instance(prefix + number)), first);
    database.analyze();
  }

  private CompletionHandler<Void> run(TaskInstance<Void> instance, ExecutionContext context) {
    Instant due = context.getExecution().executionTime;
    Instant next = due.isBefore(lastRound) ? due.plusSeconds(1) : due.plus(Duration.ofDays(1));
    Tally.started(due.toEpochMilli());
    return (completed, operations) -> operations.reschedule(completed, next);
  }
}
