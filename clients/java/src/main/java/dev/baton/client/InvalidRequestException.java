package dev.baton.client;

/** The request, a value or a setting is wrong, and repeating it will not help. */
public final class InvalidRequestException extends BatonException {
  private static final long serialVersionUID = 1;

  InvalidRequestException(String reason, String message) {
    super(reason, message);
  }
}
