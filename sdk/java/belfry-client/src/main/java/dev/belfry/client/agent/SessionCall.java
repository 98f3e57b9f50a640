package dev.belfry.client.agent;

import dev.belfry.agent.v1.AgentMessage;
import dev.belfry.agent.v1.AgentServiceGrpc;
import dev.belfry.agent.v1.LeaderMessage;
import dev.belfry.agent.v1.ReadOutput;
import dev.belfry.client.internal.Connection;
import dev.belfry.client.internal.Dialer;
import dev.belfry.client.internal.HealthCheck;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusException;
import java.util.concurrent.Executor;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Carries one session's messages over gRPC, and answers its requests for output. */
final class SessionCall extends ClientCall.Listener<LeaderMessage> {
  private static final Logger LOG = LoggerFactory.getLogger(BelfryAgent.class);

  private final Session session;
  private final Connection connection;

  /** Output has a connection of its own, so that it delays no heartbeat. */
  private final Connection outputConnection;

  private final OutputStore outputs;
  private final Executor executor;
  private final Runnable startHandlers;
  private final ClientCall<AgentMessage, LeaderMessage> call;
  private final Lookout lookout;

  // Guarded by the session's lock.
  private Status end;
  private boolean welcomed;
  private int reads;
  private Connection successor;

  SessionCall(
      Session session,
      Dialer dialer,
      Connection connection,
      OutputStore outputs,
      Executor executor,
      Runnable startHandlers)
      throws StatusException {
    this.session = session;
    this.connection = connection;
    this.outputConnection = dialer.open(connection.server());
    this.outputs = outputs;
    this.executor = executor;
    this.startHandlers = startHandlers;
    this.call = connection.newCall(AgentServiceGrpc.getOpenSessionMethod(), CallOptions.DEFAULT);
    this.lookout = new Lookout(dialer, connection.server(), this::leaveIfReplaced);
  }

  /** Sends on this thread until the session ends, and returns why it did. */
  Status run(String service) throws InterruptedException {
    try {
      AgentMessage message;
      synchronized (session) {
        message = session.open(service, Clock.now());
      }
      call.start(this, new Metadata());
      call.request(Integer.MAX_VALUE);
      while (message != null) {
        call.sendMessage(message);
        message = awaitMessage();
      }
    } finally {
      finish(Status.CANCELLED);
      call.cancel("the agent ended the session", null);
      outputConnection.close();
    }
    return end;
  }

  /** Returns null when the session has ended. */
  private AgentMessage awaitMessage() throws InterruptedException {
    synchronized (session) {
      while (end == null) {
        AgentMessage message = session.nextMessage(Clock.now());
        if (message != null) {
          return message;
        }
        if (session.closeReason() != null) {
          finish(Status.UNAVAILABLE.withDescription(session.closeReason()));
        } else if (session.takeLook(Clock.now())) {
          executor.execute(lookout::look);
        } else {
          Clock.waitUntil(session, Math.min(session.nextMessageAt(), session.nextLookAt()));
        }
      }
      return null;
    }
  }

  private void finish(Status status) {
    synchronized (session) {
      if (end == null) {
        end = status;
        session.close("the stream has ended");
        session.notifyAll();
      }
    }
  }

  private boolean leaveIfReplaced(HealthCheck check) {
    synchronized (session) {
      if (end != null || !session.isReplacedBy(check.epoch())) {
        return false;
      }
      successor = check.connection();
      finish(Status.UNAVAILABLE.withDescription("its leader has been replaced"));
      return true;
    }
  }

  /** Returns the connection that told of a newer leader, which the caller must close, or null. */
  Connection successor() {
    synchronized (session) {
      return successor;
    }
  }

  boolean wasWelcomed() {
    synchronized (session) {
      return welcomed;
    }
  }

  void awaitReads(long until) throws InterruptedException {
    synchronized (session) {
      while (reads > 0 && Clock.now() < until) {
        Clock.waitUntil(session, until);
      }
    }
  }

  @Override
  public void onMessage(LeaderMessage message) {
    synchronized (session) {
      if (end != null) {
        return;
      }
      session.receive(message, Clock.now());
      session.notifyAll();
      if (!session.isConnected()) {
        return;
      }
      welcomed = true;
      reads += message.getReadsCount();
    }
    startHandlers.run();
    message.getReadsList().forEach(read -> executor.execute(() -> sendOutput(read)));
    if (message.hasWelcome()) {
      LOG.info(
          "Connected to Belfry at {} as agent {}; the leader is {}",
          connection.server(),
          session.identity().getName(),
          message.getWelcome().getLeader());
    }
  }

  @Override
  public void onClose(Status status, Metadata trailers) {
    finish(status.isOk() ? Status.UNAVAILABLE.withDescription("the scheduler hung up") : status);
  }

  private void sendOutput(ReadOutput read) {
    try {
      new OutputSender(outputConnection, read, outputs).send();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } finally {
      synchronized (session) {
        reads--;
        session.notifyAll();
      }
    }
  }
}
