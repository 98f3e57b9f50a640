import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Date;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.quartz.Job;
import org.quartz.JobBuilder;
import org.quartz.JobDetail;
import org.quartz.JobExecutionContext;
import org.quartz.Scheduler;
import org.quartz.SchedulerException;
import org.quartz.SimpleScheduleBuilder;
import org.quartz.Trigger;
import org.quartz.TriggerBuilder;
import org.quartz.impl.StdSchedulerFactory;

/**
 * The benchmark's peer: Quartz, firing jobs that only write down how late they are.
 *
 * <p>Its arguments are the tally file, the number of jobs, the first due time in milliseconds,
 * the number of rounds a second apart and, for a clustered store, a JDBC URL.
 */
public final class Baseline {
  private static final String SCHEMA = "/org/quartz/impl/jdbcjobstore/tables_postgres.sql";
  private static final long SECOND = 1000;
  private static final long FLUSH_MILLIS = 250;

  /** By scheduled time, then by lateness in microseconds: how many jobs started. */
  private static Map<Long, Map<Long, Integer>> tally = new HashMap<>();

  private Baseline() {}

  /** Every job, also of the warm-up. */
  public static final class Measured implements Job {
    @Override
    public void execute(JobExecutionContext context) {
      long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
      long scheduled = context.getScheduledFireTime().getTime();
      // Quartz fires up to 2 ms early, which counts as on time.
      count(scheduled, Math.max(0, now - scheduled * SECOND));
    }
  }

  /** Runs until it is killed. */
  public static void main(String[] args)
      throws IOException, InterruptedException, SchedulerException, SQLException {
    // Quartz loads a stored job's class by name, and a program run from source has its own loader.
    Thread.currentThread().setContextClassLoader(Baseline.class.getClassLoader());
    boolean clustered = args.length > 4;
    Properties settings = clustered ? clustered(args[4]) : inMemory();
    Scheduler scheduler = new StdSchedulerFactory(settings).getScheduler();
    scheduler.start();

    // The JIT compiler needs thousands of firings.
    int warmUpJobs = clustered ? 250 : 10_000;
    int warmUpRounds = clustered ? 10 : 3;
    schedule(
        scheduler, "warm-up", warmUpJobs, System.currentTimeMillis(), eachSecond(warmUpRounds));
    while (startedSoFar() < warmUpJobs * warmUpRounds) {
      Thread.sleep(FLUSH_MILLIS);
    }

    // Quartz deletes a trigger after its last firing, so that one is not among those measured.
    int rounds = Integer.parseInt(args[3]);
    SimpleScheduleBuilder times =
        rounds == 1 ? SimpleScheduleBuilder.repeatHourlyForever() : eachSecond(rounds + 1);
    schedule(scheduler, "job", Integer.parseInt(args[1]), Long.parseLong(args[2]), times);
    if (clustered) {
      execute(args[4], "ANALYZE");
    }
    System.gc();
    System.out.println("the jobs are scheduled");

    while (true) {
      Thread.sleep(FLUSH_MILLIS);
      flush(Path.of(args[0]));
    }
  }

  private static Properties settings(String threads) {
    Properties settings = new Properties();
    settings.setProperty("org.quartz.threadPool.threadCount", threads);
    // A batch is never larger than the number of free threads.
    settings.setProperty("org.quartz.scheduler.batchTriggerAcquisitionMaxCount", threads);
    settings.setProperty("org.quartz.jobStore.misfireThreshold", "3600000");
    return settings;
  }

  private static Properties inMemory() {
    return settings("10");
  }

  private static Properties clustered(String url) throws IOException, SQLException {
    try (InputStream schema = Scheduler.class.getResourceAsStream(SCHEMA)) {
      execute(url, new String(schema.readAllBytes(), StandardCharsets.UTF_8));
    }
    Properties settings = settings("100");
    settings.setProperty("org.quartz.scheduler.instanceId", "AUTO");
    String store = "org.quartz.jobStore.";
    settings.setProperty(store + "class", "org.quartz.impl.jdbcjobstore.JobStoreTX");
    settings.setProperty(
        store + "driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate");
    settings.setProperty(store + "isClustered", "true");
    // Quartz's manual requires it for batches.
    settings.setProperty(store + "acquireTriggersWithinLock", "true");
    settings.setProperty(store + "dataSource", "db");
    String source = "org.quartz.dataSource.db.";
    settings.setProperty(source + "provider", "hikaricp");
    settings.setProperty(source + "driver", "org.postgresql.Driver");
    settings.setProperty(source + "URL", url);
    settings.setProperty(source + "maxConnections", "10");
    return settings;
  }

  private static void execute(String url, String sql) throws SQLException {
    try (Connection connection = DriverManager.getConnection(url);
        Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }

  private static SimpleScheduleBuilder eachSecond(int rounds) {
    return SimpleScheduleBuilder.repeatSecondlyForTotalCount(rounds);
  }

  private static void schedule(
      Scheduler scheduler, String prefix, int jobs, long first, SimpleScheduleBuilder times)
      throws SchedulerException {
    Map<JobDetail, Set<? extends Trigger>> all = new HashMap<>();
    for (int number = 0; number < jobs; number++) {
      String name = prefix + number;
      Trigger trigger =
          TriggerBuilder.newTrigger()
              .withIdentity(name)
              .startAt(new Date(first))
              .withSchedule(times)
              .build();
      all.put(JobBuilder.newJob(Measured.class).withIdentity(name).build(), Set.of(trigger));
    }
    scheduler.scheduleJobs(all, true);
  }

  private static synchronized void count(long scheduled, long micros) {
    long step = micros < 10_000 ? 100 : 1000;
    long rounded = (micros + step - 1) / step * step;
    tally.computeIfAbsent(scheduled, key -> new HashMap<>()).merge(rounded, 1, Integer::sum);
  }

  private static synchronized int startedSoFar() {
    return tally.values().stream()
        .flatMap(round -> round.values().stream())
        .reduce(0, Integer::sum);
  }

  private static synchronized Map<Long, Map<Long, Integer>> takeTally() {
    Map<Long, Map<Long, Integer>> taken = tally;
    tally = new HashMap<>();
    return taken;
  }

  private static void flush(Path file) throws IOException {
    StringBuilder lines = new StringBuilder();
    for (Map.Entry<Long, Map<Long, Integer>> round : takeTally().entrySet()) {
      round.getValue().forEach(
          (micros, count) -> lines.append(round.getKey() + " " + micros + " " + count + "\n"));
    }
    Files.writeString(file, lines, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
  }
}
