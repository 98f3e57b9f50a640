package dev.belfry.spring.call;

import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.LoggerContext;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.classic.spi.IThrowableProxy;
import ch.qos.logback.classic.spi.ThrowableProxyUtil;
import ch.qos.logback.core.UnsynchronizedAppenderBase;
import java.util.concurrent.TimeUnit;
import org.slf4j.LoggerFactory;

/** The appender for Logback. */
final class LogbackCapture extends UnsynchronizedAppenderBase<ILoggingEvent> implements LogCapture {
  /** Logback sorts all loggers to list them, which costs far more than an attempt does. */
  private static final long LISTS_APART_NANOS = TimeUnit.SECONDS.toNanos(1);

  private final LoggerContext loggers = (LoggerContext) LoggerFactory.getILoggerFactory();
  private final Logger root = loggers.getLogger(Logger.ROOT_LOGGER_NAME);
  private volatile long nextListAt = System.nanoTime();

  static LogCapture create() {
    LogbackCapture capture = new LogbackCapture();
    capture.setName("belfry");
    capture.setContext(capture.loggers);
    return capture;
  }

  @Override
  public void attach() {
    if (root.getAppender(getName()) != null && System.nanoTime() - nextListAt < 0) {
      return;
    }
    synchronized (LogbackCapture.class) {
      nextListAt = System.nanoTime();
      start();
      for (Logger logger : loggers.getLoggerList()) {
        // Each event ends at exactly one such logger.
        boolean isEnd = !logger.isAdditive() || logger == root;
        if (isEnd && logger.getAppender(getName()) == null) {
          logger.addAppender(this);
        }
      }
      nextListAt = System.nanoTime() + LISTS_APART_NANOS;
    }
  }

  @Override
  public void close() {
    loggers.getLoggerList().forEach(logger -> logger.detachAppender(this));
  }

  @Override
  protected void append(ILoggingEvent event) {
    Call call = Call.ofLogEvent(key -> event.getMDCPropertyMap().get(key));
    if (call != null) {
      IThrowableProxy thrown = event.getThrowableProxy();
      String line =
          LogCapture.format(
              event.getTimeStamp(),
              event.getLevel(),
              event.getLoggerName(),
              event.getFormattedMessage(),
              thrown == null ? "" : ThrowableProxyUtil.asString(thrown));
      call.context().log(line);
    }
  }
}
