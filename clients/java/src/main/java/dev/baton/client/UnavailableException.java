package dev.baton.client;

/** The server was unavailable or overloaded for longer than the client's patience. */
public final class UnavailableException extends BatonException {
  private static final long serialVersionUID = 1;

  UnavailableException(String reason, String message) {
    super(reason, message);
  }
}
