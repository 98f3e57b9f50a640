package dev.belfry.bench;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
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

/** Quartz, in memory or clustered, with simple triggers that it acquires in batches. */
public final class QuartzPeer implements Peer {
  private static final String SCHEMA = "/org/quartz/impl/jdbcjobstore/tables_postgres.sql";

  private final Scheduler scheduler;

  /** Null in memory. */
  private final Database database;

  /** Every job. */
  public static final class Measured implements Job {
    @Override
    public void execute(JobExecutionContext context) {
      Tally.started(context.getScheduledFireTime().getTime());
    }
  }

  private QuartzPeer(Properties settings, Database database) throws SchedulerException {
    this.database = database;
    scheduler = new StdSchedulerFactory(settings).getScheduler();
    scheduler.start();
  }

  static QuartzPeer inMemory() throws SchedulerException {
    return new QuartzPeer(settings("10"), null);
  }

  static QuartzPeer clustered(Database database)
      throws IOException, SchedulerException, SQLException {
    try (InputStream schema = Scheduler.class.getResourceAsStream(SCHEMA)) {
      database.execute(new String(schema.readAllBytes(), StandardCharsets.UTF_8));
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
    settings.setProperty(source + "URL", database.url());
    settings.setProperty(source + "maxConnections", "10");
    return new QuartzPeer(settings, database);
  }

  private static Properties settings(String threads) {
    Properties settings = new Properties();
    settings.setProperty("org.quartz.threadPool.threadCount", threads);
    // A batch is never larger than the number of free threads.
    settings.setProperty("org.quartz.scheduler.batchTriggerAcquisitionMaxCount", threads);
    settings.setProperty("org.quartz.jobStore.misfireThreshold", "3600000");
    return settings;
  }

  @Override
  public void warmUp() throws InterruptedException, SchedulerException {
    int jobs = database == null ? 10_000 : 250;
    int rounds = database == null ? 15 : 10;
    // They are all overdue, so that they run without a pause.
    store("warm-up", jobs, System.currentTimeMillis() - rounds * 1000L, eachSecond(rounds));
    Tally.waitForStarts((long) jobs * rounds);
  }

  @Override
  public long schedule(int jobs, long firstMillis, int rounds)
      throws SchedulerException, SQLException {
    // Quartz deletes a trigger after its last firing, so that one is not among those measured.
    SimpleScheduleBuilder times =
        rounds == 1 ? SimpleScheduleBuilder.repeatHourlyForever() : eachSecond(rounds + 1);
    store("job", jobs, firstMillis, times);
    if (database != null) {
      database.analyze();
    }
    return firstMillis;
  }

  private static SimpleScheduleBuilder eachSecond(int rounds) {
    return SimpleScheduleBuilder.repeatSecondlyForTotalCount(rounds);
  }

  private void store(String prefix, int jobs, long firstMillis, SimpleScheduleBuilder times)
      throws SchedulerException {
    Map<JobDetail, Set<? extends Trigger>> all = new HashMap<>();
    for (int number = 0; number < jobs; number++) {
      String name = prefix + number;
      Trigger trigger =
          TriggerBuilder.newTrigger()
              .withIdentity(name)
              .startAt(new Date(firstMillis))
              .withSchedule(times)
              .build();
      all.put(JobBuilder.newJob(Measured.class).withIdentity(name).build(), Set.of(trigger));
    }
    scheduler.scheduleJobs(all, true);
  }
}
