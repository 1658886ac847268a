package dev.baton.client;

/** There is no such thing, or the caller may not see it. */
public final class NotFoundException extends BatonException {
  private static final long serialVersionUID = 1;

  NotFoundException(String reason, String message) {
    super(reason, message);
  }
}
