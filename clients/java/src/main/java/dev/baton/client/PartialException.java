package dev.baton.client;

import dev.baton.v1.Handoff;

/** Only part of the work was done. The status has that part. */
public final class PartialException extends HandoffException {
  private static final long serialVersionUID = 1;

  PartialException(Handoff status) {
    super(status, "was done only in part");
  }
}
