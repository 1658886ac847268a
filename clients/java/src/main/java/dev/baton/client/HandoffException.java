package dev.baton.client;

import dev.baton.v1.Handoff;

/** A handoff has no whole result, or none yet. */
public abstract class HandoffException extends BatonException {
  private static final long serialVersionUID = 1;

  private final Handoff status;

  HandoffException(Handoff status, String outcome) {
    super(Protos.word(status.getReason()), "handoff " + status.getId() + " " + outcome);
    this.status = status;
  }

  /** The handoff as it stood. */
  public Handoff status() {
    return status;
  }
}
