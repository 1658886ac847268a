package dev.baton.client;

import java.util.Map;

/** Why a call or a handoff gave no value. */
public class BatonException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final String reason;
  private Map<String, String> fields = Map.of();
  private Map<String, String> metadata = Map.of();

  BatonException(String reason, String message) {
    super(message);
    this.reason = reason;
  }

  BatonException with(Map<String, String> fields, Map<String, String> metadata) {
    this.fields = Map.copyOf(fields);
    this.metadata = Map.copyOf(metadata);
    return this;
  }

  boolean is(String expected) {
    return reason.equals(expected);
  }

  /** A word for programs, such as {@code UNKNOWN_AGENT}. */
  public String reason() {
    return reason;
  }

  /** The request's fields that are at fault, each with what is wrong. */
  public Map<String, String> fields() {
    return fields;
  }

  /** Details that depend on the reason, such as {@code near_matches}. */
  public Map<String, String> metadata() {
    return metadata;
  }
}
