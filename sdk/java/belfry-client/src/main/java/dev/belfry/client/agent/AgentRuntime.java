package dev.belfry.client.agent;

import dev.belfry.agent.v1.Finished;
import dev.belfry.agent.v1.Hello;
import dev.belfry.agent.v1.Outcome;
import dev.belfry.agent.v1.Start;
import dev.belfry.client.internal.Dialer;
import dev.belfry.client.internal.Threads;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The agent's threads: one for the session, one that declares jobs, one that watches time limits
 * and the drain whatever the network does, and one for each handler.
 */
final class AgentRuntime {
  private static final Logger LOG = LoggerFactory.getLogger(BelfryAgent.class);

  /** How long an agent that leaves waits for output that it is still sending. */
  private static final long READS_WAIT_MILLIS = 2_000;

  private final Map<String, JobHandler> handlers = new ConcurrentHashMap<>();
  private final ThreadFactory threads = Threads.daemons("agent");
  private final ExecutorService helpers = Executors.newCachedThreadPool(threads);
  private final HandlerThreads<Attempt> handlerThreads;
  private final AttemptListener listener;
  private final OutputStore outputs;
  private final Declarer declarer;
  private final Session session;
  private final Drain drain;
  private final Connector connector;

  // Guarded by the session's lock.
  private boolean started;
  private boolean terminated;

  AgentRuntime(
      Dialer dialer,
      Hello identity,
      String service,
      Declarer declarer,
      OutputStore outputs,
      ThreadFactory handlerThreadFactory,
      AttemptListener listener) {
    this.handlerThreads = new HandlerThreads<>(handlerThreadFactory, this::run, this::refuse);
    this.listener = listener;
    this.outputs = outputs;
    this.declarer = declarer;
    this.session = new Session(identity, this::launch);
    this.drain = new Drain(session);
    this.connector =
        new Connector(dialer, session, service, outputs, helpers, handlerThreads::start);
  }

  void addHandler(String name, JobHandler handler) {
    if (handlers.putIfAbsent(name, handler) != null) {
      throw new IllegalArgumentException("there is a handler named \"" + name + "\" already");
    }
    synchronized (session) {
      session.addHandler(name);
      session.notifyAll();
    }
  }

  void setNotReady(String reason) {
    synchronized (session) {
      session.setNotReady(reason);
      declarer.setTakesWork(reason.isEmpty() && !session.availability().getDraining());
      session.notifyAll();
    }
  }

  AgentStatus status() {
    synchronized (session) {
      String problem = terminated ? "the agent has shut down" : connector.problem();
      return new AgentStatus(session, problem, declarer.report());
    }
  }

  void start() {
    synchronized (session) {
      if (terminated) {
        throw new IllegalStateException("this agent has shut down: build a new one");
      }
      if (!started) {
        threads.newThread(this::supervise).start();
        started = true;
      }
    }
  }

  boolean drain(long timeoutMillis) throws InterruptedException {
    synchronized (session) {
      drain.begin(Clock.now() + timeoutMillis);
      declarer.setTakesWork(false);
      terminated = terminated || !started;
      session.notifyAll();
      while (!terminated && !drain.isStuck(Clock.now())) {
        // Being stuck can come about by time alone.
        session.wait(100);
      }
      return session.running().isEmpty() && session.unacknowledged() == 0;
    }
  }

  void awaitTermination() throws InterruptedException {
    synchronized (session) {
      while (!terminated) {
        session.wait();
      }
    }
  }

  private void supervise() {
    Thread connecting = threads.newThread(connector);
    Thread declaring = threads.newThread(declarer);
    connecting.start();
    declaring.start();
    try {
      while (!drain.isOver()) {
        enforceLimits();
      }
      connector.awaitReads(Clock.now() + READS_WAIT_MILLIS);
      declaring.interrupt();
      connecting.interrupt();
      connecting.join(READS_WAIT_MILLIS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } finally {
      handlerThreads.shutdown();
      helpers.shutdown();
      terminate();
    }
  }

  /** Does what is due, and waits until there may be more to do. */
  private void enforceLimits() throws InterruptedException {
    List<Attempt> overdue;
    synchronized (session) {
      long now = Clock.now();
      long next = Math.min(drain.advance(now), session.enforceLimits(now));
      overdue = session.takeOverdue();
      if (overdue.isEmpty() && !drain.isOver()) {
        Clock.waitUntil(session, next);
      }
    }
    overdue.forEach(AgentRuntime::warnOfOverdueHandler);
  }

  private static void warnOfOverdueHandler(Attempt attempt) {
    LOG.warn(
        "Run {} of {} was interrupted, and its handler has not returned within kill_grace."
            + " It counts as running until it does",
        attempt.runId(),
        attempt.job());
  }

  private void terminate() {
    int unreported = status().unacknowledged();
    if (unreported > 0) {
      LOG.warn("Leaving with {} results that no leader has taken; they follow on_lost", unreported);
    }
    synchronized (session) {
      terminated = true;
      session.notifyAll();
    }
  }

  private Attempt launch(Start start) {
    Attempt attempt = new Attempt(start, outputs.create(start.getKey().getId()), helpers);
    handlerThreads.add(attempt);
    return attempt;
  }

  private void refuse(Attempt attempt, Throwable why) {
    report(
        Finished.newBuilder()
            .setKey(attempt.start().getKey())
            .setOutcome(Outcome.OUTCOME_FAILED)
            .setReason(Texts.reason("cannot start a thread for the handler: " + why))
            .build());
  }

  private void run(Attempt attempt) {
    Finished result =
        Finished.newBuilder()
            .setKey(attempt.start().getKey())
            .setOutcome(Outcome.OUTCOME_UNKNOWN)
            .setReason("the agent could not record the outcome; is the JVM out of memory?")
            .build();
    try {
      long began = System.nanoTime();
      result = attempt.run(handlers.get(attempt.handler()));
      if (result.getOutcome() != Outcome.OUTCOME_SUCCEEDED) {
        LOG.warn(
            "Run {} of {} did not succeed: {}", attempt.runId(), attempt.job(), result.getReason());
      }
      listener.finished(attempt, result.getOutcome(), Duration.ofNanos(System.nanoTime() - began));
    } catch (RuntimeException e) {
      LOG.warn("The listener failed for run {} of {}", attempt.runId(), attempt.job(), e);
    } finally {
      report(result);
    }
  }

  private void report(Finished result) {
    outputs.end(result.getKey().getId());
    synchronized (session) {
      long messageWasDueAt = session.nextMessageAt();
      session.finished(result);
      // Waking the other threads for each of thousands of results would cost more than they do.
      if (session.nextMessageAt() < messageWasDueAt || session.availability().getDraining()) {
        session.notifyAll();
      }
    }
  }
}
