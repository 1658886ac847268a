package dev.baton.client;

import dev.baton.v1.Handoff;

/** The receiver has a question, or a draft that it is unsure of. */
public final class NeedsInputException extends HandoffException {
  private static final long serialVersionUID = 1;

  NeedsInputException(Handoff status) {
    super(status, "asks: " + lastTurn(status));
  }

  /** What the receiver asks. */
  public String question() {
    return lastTurn(status());
  }

  private static String lastTurn(Handoff status) {
    int count = status.getDialogueCount();
    return count == 0 ? "" : Protos.textOf(status.getDialogue(count - 1));
  }
}
