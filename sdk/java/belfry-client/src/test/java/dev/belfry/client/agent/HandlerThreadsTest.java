package dev.belfry.client.agent;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class HandlerThreadsTest {
  @Test
  void noTaskWaitsForAnotherToEnd() throws Exception {
    Phaser allHaveBegun = new Phaser(200);
    HandlerThreads<Integer> threads =
        new HandlerThreads<>(Thread::new, task -> allHaveBegun.arriveAndAwaitAdvance(), null);
    for (int task = 0; task < 200; task++) {
      threads.add(task);
    }
    threads.start();
    assertThat(allHaveBegun.awaitAdvanceInterruptibly(0, 60, SECONDS)).isEqualTo(1);
    threads.shutdown();
  }

  @Test
  void eachTaskRunsOnceAndMeetsNoInterruptOfAnother() throws Exception {
    CountDownLatch ended = new CountDownLatch(50_000);
    AtomicInteger begunClean = new AtomicInteger();
    HandlerThreads<Integer> threads =
        new HandlerThreads<>(
            Thread::new,
            task -> {
              begunClean.addAndGet(Thread.currentThread().isInterrupted() ? 0 : 1);
              Thread.currentThread().interrupt();
              ended.countDown();
            },
            null);
    for (int task = 0; task < 50_000; task++) {
      threads.add(task);
      threads.start();
    }
    assertThat(ended.await(60, SECONDS)).isTrue();
    assertThat(begunClean).hasValue(50_000);
    threads.shutdown();
  }

  @Test
  void tasksThatCanHaveNoThreadAreRefused() {
    List<String> refused = new ArrayList<>();
    HandlerThreads<String> threads =
        new HandlerThreads<>(
            task -> {
              throw new OutOfMemoryError("no thread");
            },
            null,
            (task, why) -> refused.add(task + ": " + why.getMessage()));
    threads.add("a");
    threads.add("b");
    threads.start();
    assertThat(refused).containsExactly("a: no thread", "b: no thread");
  }
}
