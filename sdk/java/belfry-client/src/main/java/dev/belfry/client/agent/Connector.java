package dev.belfry.client.agent;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import dev.belfry.client.internal.Connection;
import dev.belfry.client.internal.Dialer;
import dev.belfry.client.internal.Problems;
import dev.belfry.client.internal.Server;
import dev.belfry.v1.GetCallerRequest;
import dev.belfry.v1.TokenServiceGrpc;
import io.grpc.Status;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadLocalRandom;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Opens one session after another, until its thread is interrupted or the client is closed. */
final class Connector implements Runnable {
  private static final Logger LOG = LoggerFactory.getLogger(BelfryAgent.class);

  /** An election fits in this time, during which pauses stay short and nothing is logged. */
  private static final long ELECTION_MILLIS = 5_000;

  private static final long SHORT_PAUSE_MILLIS = 100;
  private static final long LONG_PAUSE_MILLIS = 2_000;
  private static final long GET_CALLER_MILLIS = 2_500;
  private static final int LOGGED_PROBLEMS = 20;

  private final Dialer dialer;
  private final Session session;
  private final OutputStore outputs;
  private final Executor executor;
  private final Runnable startHandlers;
  private final Set<String> logged = new HashSet<>();
  private volatile String problem = "not connected yet";
  private volatile SessionCall current;

  /** Null until the token has said which. */
  private String service;

  /** Where the last session heard of a newer leader, or null. The next one is opened on it. */
  private Connection successor;

  private Server last;
  private long aloneSince;
  private int failures;

  /** {@code startHandlers} is called after each message, without the session's lock. */
  Connector(
      Dialer dialer,
      Session session,
      String service,
      OutputStore outputs,
      Executor executor,
      Runnable startHandlers) {
    this.dialer = dialer;
    this.session = session;
    this.service = service;
    this.outputs = outputs;
    this.executor = executor;
    this.startHandlers = startHandlers;
  }

  /** Returns why the last session ended, or could not begin. */
  String problem() {
    return problem;
  }

  /** Waits a little for output that is on its way, which would be lost with the session. */
  void awaitReads(long until) throws InterruptedException {
    SessionCall call = current;
    if (call != null) {
      call.awaitReads(until);
    }
  }

  @Override
  public void run() {
    aloneSince = Clock.now();
    try {
      while (!dialer.isClosed()) {
        Thread.sleep(trySession());
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } finally {
      if (successor != null) {
        successor.close();
      }
    }
  }

  /** Returns how long to pause before the next try. */
  private long trySession() throws InterruptedException {
    Connection connection = null;
    Status status;
    try {
      connection = successor == null ? dialer.connect(last, null) : successor;
      successor = null;
      last = connection.server();
      if (service == null) {
        service = serviceOfToken(connection);
      }
      current = new SessionCall(session, dialer, connection, outputs, executor, startHandlers);
      status = current.run(service);
      successor = current.successor();
      if (current.wasWelcomed()) {
        aloneSince = Clock.now();
        failures = -1;
        logged.clear();
      }
    } catch (InterruptedException e) {
      throw e;
    } catch (Exception | OutOfMemoryError e) {
      status = Status.fromThrowable(e);
    } finally {
      if (connection != null) {
        connection.close();
      }
    }
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }

    String cause = Problems.describe(status);
    problem = connection == null ? cause : connection.server() + ": " + cause;
    failures++;
    if (isRefusal(status)) {
      warnOnce("Belfry refuses this agent, which will keep trying: {}");
      return LONG_PAUSE_MILLIS;
    }
    long alone = Clock.now() - aloneSince;
    if (failures == 0) {
      LOG.info("The session with Belfry ended: {}", problem);
      // Not none, since a leader may welcome and hang up again and again.
      return successor == null ? SHORT_PAUSE_MILLIS / 10 : 0;
    }
    if (alone > ELECTION_MILLIS) {
      warnOnce("Not connected to Belfry, so no job starts here; still trying: {}");
    }
    if (connection != null && failures % dialer.serverCount() != 0) {
      return 0;
    }
    long pause =
        Math.min(LONG_PAUSE_MILLIS, SHORT_PAUSE_MILLIS + Math.max(0, alone - ELECTION_MILLIS) / 4);
    return ThreadLocalRandom.current().nextLong(pause / 2, pause);
  }

  private static String serviceOfToken(Connection connection) {
    return TokenServiceGrpc.newBlockingStub(connection)
        .withDeadlineAfter(GET_CALLER_MILLIS, MILLISECONDS)
        .getCaller(GetCallerRequest.getDefaultInstance())
        .getService();
  }

  private static boolean isRefusal(Status status) {
    switch (status.getCode()) {
      case ALREADY_EXISTS:
      case INVALID_ARGUMENT:
      case RESOURCE_EXHAUSTED:
      case UNAUTHENTICATED:
      case PERMISSION_DENIED:
      case UNIMPLEMENTED:
        return true;
      default:
        return false;
    }
  }

  private void warnOnce(String format) {
    if (logged.size() < LOGGED_PROBLEMS && logged.add(problem)) {
      LOG.warn(format, problem);
    }
  }
}
