package dev.baton.client;

/** A side effect that is at most once began in an earlier run, and saved no result. */
public final class MayHaveRunException extends ConflictException {
  private static final long serialVersionUID = 1;

  MayHaveRunException(String reason, String message) {
    super(reason, message);
  }
}
