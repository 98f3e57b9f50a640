package dev.belfry.client.agent;

import dev.belfry.agent.v1.AgentMessage;
import dev.belfry.agent.v1.Availability;
import dev.belfry.agent.v1.Finished;
import dev.belfry.agent.v1.HeldAttempt;
import dev.belfry.agent.v1.Hello;
import dev.belfry.agent.v1.LeaderMessage;
import dev.belfry.agent.v1.Outcome;
import dev.belfry.agent.v1.Seen;
import dev.belfry.agent.v1.Start;
import dev.belfry.agent.v1.Welcome;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Function;

/**
 * The decisions of the agent protocol, with no network, thread or clock of its own. Times are
 * milliseconds on a monotonic clock that starts at zero.
 *
 * <p>Callers hold this object's lock, and notify on it when they have changed something.
 */
final class Session {
  static final long NEVER = Long.MAX_VALUE;

  private static final long SILENCE_MILLIS = 2500;

  /** While a heartbeat has been unanswered for this long, the agent looks out for a new leader. */
  private static final long OVERDUE_MILLIS = 250;

  private static final long LOOKS_APART_MILLIS = 200;

  /** A Started waits this long, so that a short attempt costs one report and not two. */
  private static final long STARTED_DELAY_MILLIS = 100;

  private final Hello identity;
  private final Function<Start, Attempt> launcher;
  private final Set<String> handlers = new TreeSet<>();
  private final Map<Long, Running> running = new TreeMap<>();
  private final Map<Long, Finished> results = new TreeMap<>();
  private final Outbox outbox = new Outbox(running, results);
  private final List<Attempt> newlyOverdue = new ArrayList<>();
  private final Map<String, Long> highestEpochs = new HashMap<>();
  private Availability availability = Availability.getDefaultInstance();
  private long sessions;
  private Stream stream;

  /** Null until a Welcome has been accepted. */
  private Seen seen;

  /** When the latest answered heartbeat was sent. */
  private long lease;

  /** No running attempt meets a limit before this. */
  private long nextLimitAt = NEVER;

  /** The launcher queues an attempt, whose end is then reported to {@link #finished}. */
  Session(Hello identity, Function<Start, Attempt> launcher) {
    this.identity = identity;
    this.launcher = launcher;
  }

  Hello identity() {
    return identity;
  }

  Availability availability() {
    return availability;
  }

  Collection<Running> running() {
    return running.values();
  }

  int unacknowledged() {
    return results.size();
  }

  boolean isConnected() {
    return stream != null && stream.welcome != null && stream.closeReason == null;
  }

  String leader() {
    return isConnected() ? stream.welcome.getLeader() : "";
  }

  /** Returns whether no Start can still be on its way to an agent that drains. */
  boolean leaderKnowsOfDrain() {
    return seen == null || stream != null && stream.drainAnswered;
  }

  void setNotReady(String reason) {
    availability = availability.toBuilder().setNotReady(reason).build();
  }

  void setDraining() {
    availability = availability.toBuilder().setDraining(true).build();
  }

  /** Only a Hello lists handlers, so this takes a new session. */
  void addHandler(String name) {
    handlers.add(name);
    close("a handler was added");
  }

  /** Begins a session, and returns its first message. Earlier streams must be read no more. */
  AgentMessage open(String service, long now) {
    stream = new Stream(availability, now);
    Hello.Builder hello =
        identity.toBuilder().setService(service).setSession(++sessions).addAllHandlers(handlers);
    for (Running each : running.values()) {
      hello.addHeld(HeldAttempt.newBuilder().setKey(each.attempt.start().getKey()));
    }
    for (Finished result : results.values()) {
      hello.addHeld(HeldAttempt.newBuilder().setKey(result.getKey()).setEnded(true));
    }
    if (seen != null) {
      hello.setSeen(seen);
    }
    return AgentMessage.newBuilder().setHello(hello).setAvailability(availability).build();
  }

  /** Takes nothing more from the present stream, and sends nothing more on it. */
  void close(String reason) {
    if (stream != null && stream.closeReason == null) {
      stream.closeReason = reason;
    }
  }

  /** Returns why the present stream is to be dropped, or null. */
  String closeReason() {
    return stream.closeReason;
  }

  /** Returns when {@link #nextMessage} should be called. It may be in the past. */
  long nextMessageAt() {
    long silence = stream.lastAnswerAt + SILENCE_MILLIS;
    return isConnected() ? Math.min(silence, outbox.dueAt(stream, availability)) : silence;
  }

  /** Returns all that is due, or null. Send it at once: the lease will run from now. */
  AgentMessage nextMessage(long now) {
    if (now >= stream.lastAnswerAt + SILENCE_MILLIS) {
      close("no answer for 2.5s");
    }
    if (!isConnected() || now < outbox.dueAt(stream, availability)) {
      return null;
    }
    return outbox.take(stream, availability, now);
  }

  /** Returns when {@link #takeLook} should be called. It may be in the past. */
  long nextLookAt() {
    if (!isConnected() || stream.unanswered.isEmpty()) {
      return NEVER;
    }
    return Math.max(stream.unanswered.firstEntry().getValue() + OVERDUE_MILLIS, stream.nextLookAt);
  }

  /** Returns whether another scheduler is to be asked now who leads. */
  boolean takeLook(long now) {
    if (now < nextLookAt()) {
      return false;
    }
    stream.nextLookAt = now + LOOKS_APART_MILLIS;
    return true;
  }

  /** Returns whether a scheduler that knows this epoch proves the present leader replaced. */
  boolean isReplacedBy(long epoch) {
    return isConnected() && epoch > stream.welcome.getEpoch();
  }

  /** Takes all of a message from the present stream but its reads. */
  void receive(LeaderMessage message, long now) {
    if (message.hasWelcome() && stream.welcome == null && stream.closeReason == null) {
      welcome(message.getWelcome(), now);
    }
    if (!isConnected()) {
      return;
    }
    if (message.getHead() > seen.getHead()) {
      seen = seen.toBuilder().setHead(message.getHead()).build();
    }
    answered(message.getHeartbeat(), now);
    message.getAcknowledgedList().forEach(results::remove);
    message.getStartsList().forEach(start -> start(start, now));
    message.getStopsList().forEach(stop -> stop(stop.getId(), now));
  }

  private void welcome(Welcome welcome, long now) {
    if (welcome.getEpoch() < highestEpochs.getOrDefault(welcome.getCluster(), 0L)) {
      close("its leader has been replaced");
      return;
    }
    highestEpochs.put(welcome.getCluster(), welcome.getEpoch());
    if (seen == null
        || !seen.getCluster().equals(welcome.getCluster())
        || seen.getEpoch() != welcome.getEpoch()) {
      seen =
          Seen.newBuilder().setCluster(welcome.getCluster()).setEpoch(welcome.getEpoch()).build();
    }
    stream.welcome = welcome;
    renewLease(stream.lastHeartbeatAt, now);
    // A new leader may have heard nothing.
    running.keySet().forEach(id -> stream.unsentStarts.put(id, now));
    stream.unsentResults.addAll(results.keySet());
  }

  private void answered(long heartbeat, long now) {
    Long sentAt = stream.unanswered.get(heartbeat);
    if (sentAt != null) {
      stream.unanswered.headMap(heartbeat, true).clear();
      stream.drainAnswered = stream.drainHeartbeat != 0 && heartbeat >= stream.drainHeartbeat;
      renewLease(sentAt, now);
    }
  }

  private void renewLease(long from, long now) {
    // A lease that ran out while the process was frozen is not revived by what arrives afterwards.
    enforceLimits(now);
    lease = from;
    stream.lastAnswerAt = now;
  }

  /** Stops the attempts whose timeout or lease has run out, and returns when to call again. */
  long enforceLimits(long now) {
    // A drain stops attempts by itself.
    if (now < nextLimitAt && !availability.getDraining()) {
      return nextLimitAt;
    }
    nextLimitAt = NEVER;
    for (Running each : running.values()) {
      nextLimitAt = Math.min(nextLimitAt, each.enforceLimits(lease, now));
      if (each.isOverdue(now) && each.markReportedOverdue()) {
        newlyOverdue.add(each.attempt);
      }
    }
    return nextLimitAt;
  }

  /** Returns, once each, the attempts whose handlers have outlasted their kill_grace. */
  List<Attempt> takeOverdue() {
    List<Attempt> overdue = new ArrayList<>(newlyOverdue);
    newlyOverdue.clear();
    return overdue;
  }

  private void start(Start start, long now) {
    long id = start.getKey().getId();
    if (start.getIncarnation() != identity.getIncarnation() || id <= stream.highestId) {
      return;
    }
    stream.highestId = id;
    if (running.containsKey(id) || results.containsKey(id)) {
      return;
    }
    Finished.Builder refusal = Finished.newBuilder().setKey(start.getKey());
    String unavailable = whyUnavailable(start, now);
    if (!handlers.contains(start.getHandler())) {
      String lack =
          start.hasHandler()
              ? " has no handler \"" + start.getHandler() + "\""
              : " only runs handlers";
      refusal.setOutcome(Outcome.OUTCOME_FAILED).setReason("agent " + identity.getName() + lack);
      keep(refusal.build());
    } else if (unavailable != null) {
      keep(refusal.setOutcome(Outcome.OUTCOME_DECLINED).setReason(unavailable).build());
    } else {
      Running begun = new Running(launcher.apply(start), now);
      running.put(id, begun);
      nextLimitAt = Math.min(nextLimitAt, begun.enforceLimits(lease, now));
      stream.unsentStarts.put(id, now + STARTED_DELAY_MILLIS);
    }
  }

  private String whyUnavailable(Start start, long now) {
    if (availability.getDraining()) {
      return "the agent is draining";
    }
    if (!availability.getNotReady().isEmpty()) {
      return availability.getNotReady();
    }
    if (running.size() >= identity.getSlots()) {
      return "the agent has no free slot";
    }
    if (now - lease >= Running.leaseLimit(start)) {
      return "the agent's lease is not live";
    }
    return null;
  }

  private void stop(long id, long now) {
    Running target = running.get(id);
    if (target != null) {
      target.stop(StopCause.CANCELLED, now);
      nextLimitAt = now;
    }
  }

  /** Reports that an attempt's handler has returned. */
  void finished(Finished result) {
    long id = result.getKey().getId();
    running.remove(id);
    stream.unsentStarts.remove(id);
    stream.sentProgress.remove(id);
    keep(result);
  }

  private void keep(Finished result) {
    results.put(result.getKey().getId(), result);
    if (isConnected()) {
      stream.unsentResults.add(result.getKey().getId());
    }
  }
}
