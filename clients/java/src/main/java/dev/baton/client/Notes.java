package dev.baton.client;

import dev.baton.v1.ReportProgressRequest;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;

/** Progress and streamed text, for as long as the handoff's history has room. */
final class Notes {
  /** Each report is a commit, so the text of this long shares one. */
  private static final Duration GATHERING = Duration.ofMillis(100);

  private static final int PIECE_BYTES = 256 << 10;
  private static final int MAX_UNSENT_CHARS = 16 << 20;

  private final HeldLease lease;
  private final StringBuilder unsent = new StringBuilder();
  private final AtomicBoolean isDue = new AtomicBoolean();
  private final AtomicBoolean isFull = new AtomicBoolean();

  Notes(HeldLease lease) {
    this.lease = lease;
  }

  void report(ReportProgressRequest.Builder request) {
    try {
      if (!isFull.get()) {
        lease.report(request);
      }
    } catch (InvalidRequestException error) {
      if (!error.is("LIMIT_EXCEEDED")) {
        throw error;
      }
      giveUp(error.getMessage());
    }
  }

  void write(String text) {
    synchronized (unsent) {
      if (unsent.length() + text.length() > MAX_UNSENT_CHARS) {
        giveUp("too much text waits for the server");
        return;
      }
      unsent.append(text);
    }
    if (!isDue.getAndSet(true)) {
      lease.ended.unlessSetWithin(GATHERING, () -> send(false));
    }
  }

  /** Unless the text is whole, an end that may be the start of a secret is kept. The lock keeps pieces in order. */
  synchronized void send(boolean isWhole) {
    isDue.set(false);
    String text;
    synchronized (unsent) {
      String redacted = lease.secrets.redact(unsent.toString());
      text = isWhole ? redacted : redacted.substring(0, lease.secrets.doubtfulFrom(redacted));
      unsent.replace(0, unsent.length(), redacted.substring(text.length()));
    }
    try {
      while (!text.isEmpty()) {
        String piece = Protos.clip(text, PIECE_BYTES);
        report(ReportProgressRequest.newBuilder().setText(piece));
        text = text.substring(piece.length());
      }
    } catch (StoppedException over) {
      isFull.set(true);
    } catch (BatonException error) {
      // After a piece that is lost, the others would only mislead.
      giveUp(error.getMessage());
    }
  }

  private void giveUp(String cause) {
    if (!isFull.getAndSet(true)) {
      Threads.LOG.log(Level.WARNING, "no more progress of " + lease.id + " is recorded: " + cause);
    }
  }
}
