package dev.baton.client;

/** The thread was interrupted, or this run of a handler is to end. Let it pass. */
public final class StoppedException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** For a handler that finds {@link Job#isStopped} true. */
  public StoppedException() {
    super("the work is to stop");
  }
}
