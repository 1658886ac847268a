package dev.baton.client;

/** The credentials are not good, or do not allow this call or this tool. */
public final class DeniedException extends BatonException {
  private static final long serialVersionUID = 1;

  DeniedException(String reason, String message) {
    super(reason, message);
  }
}
