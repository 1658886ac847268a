package dev.baton.client;

/** A result or a checkpoint does not fit its type. The message names the field. */
public final class OutputException extends BatonException {
  private static final long serialVersionUID = 1;

  OutputException(String reason, String message) {
    super(reason, message);
  }
}
