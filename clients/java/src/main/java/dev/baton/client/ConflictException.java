package dev.baton.client;

/** The call does not agree with what has already happened. */
public class ConflictException extends BatonException {
  private static final long serialVersionUID = 1;

  ConflictException(String reason, String message) {
    super(reason, message);
  }
}
