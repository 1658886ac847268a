package dev.baton.client;

import dev.baton.v1.Handoff;

/** Baton gave up on the handoff. */
public final class FailedException extends HandoffException {
  private static final long serialVersionUID = 1;

  FailedException(Handoff status) {
    super(status, "failed: " + lastFailure(status));
  }

  private static String lastFailure(Handoff status) {
    int count = status.getFailuresCount();
    return count == 0 ? status.getFailureCode() : status.getFailures(count - 1).getMessage();
  }
}
