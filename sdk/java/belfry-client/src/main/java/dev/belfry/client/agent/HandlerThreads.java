package dev.belfry.client.agent;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * Runs tasks so that none waits for another to end, on as few threads as that takes.
 *
 * <p>Waking a thread costs more than a quick handler does. So a thread that has finished a task
 * takes the next. While any task waits, one further thread stands by, and joins in as soon as the
 * others are slow.
 */
final class HandlerThreads<T> {
  /** Threads are slow if in this time they take up fewer tasks than this. */
  private static final long WATCH_NANOS = 200_000;

  private static final int BRISK_TASKS = 3;

  private final Queue<T> waiting = new ConcurrentLinkedQueue<>();
  private final AtomicBoolean hasStandby = new AtomicBoolean();
  private final AtomicInteger working = new AtomicInteger();
  private final AtomicInteger taken = new AtomicInteger();
  private final ExecutorService pool;
  private final Consumer<T> run;
  private final BiConsumer<T, Throwable> refuse;

  /** A task is given to {@code run}, or to {@code refuse} if no thread can be had for it. */
  HandlerThreads(ThreadFactory factory, Consumer<T> run, BiConsumer<T, Throwable> refuse) {
    this.pool = Executors.newCachedThreadPool(factory);
    this.run = run;
    this.refuse = refuse;
  }

  /** The task may wait until {@link #start} is called. */
  void add(T task) {
    waiting.add(task);
  }

  /** Sees to it that all tasks that were added begin. */
  void start() {
    while (!waiting.isEmpty() && hasStandby.compareAndSet(false, true)) {
      try {
        pool.execute(this::work);
      } catch (RuntimeException | OutOfMemoryError e) {
        hasStandby.set(false);
        T task = waiting.poll();
        if (task != null) {
          refuse.accept(task, e);
        }
      }
    }
  }

  void shutdown() {
    pool.shutdown();
  }

  private void work() {
    standBy();
    working.incrementAndGet();
    hasStandby.set(false);
    try {
      for (T task = waiting.poll(); task != null; task = waiting.poll()) {
        taken.incrementAndGet();
        start();
        // An interrupt that the last task left behind is not for this one.
        Thread.interrupted();
        run.accept(task);
      }
    } finally {
      working.decrementAndGet();
    }
  }

  private void standBy() {
    while (working.get() > 0 && !waiting.isEmpty()) {
      int before = taken.get();
      LockSupport.parkNanos(WATCH_NANOS);
      if (taken.get() - before < BRISK_TASKS) {
        return;
      }
    }
  }
}
