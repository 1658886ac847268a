package dev.baton.client;

import dev.baton.v1.Handoff;

/** The handoff was called off. */
public final class CanceledException extends HandoffException {
  private static final long serialVersionUID = 1;

  CanceledException(Handoff status) {
    super(status, "was canceled");
  }
}
