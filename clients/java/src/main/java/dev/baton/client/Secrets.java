package dev.baton.client;

import dev.baton.v1.Lease;
import java.util.List;
import java.util.stream.Stream;

/** The tokens of a lease, which must stay out of all that is stored. */
final class Secrets {
  private final List<String> tokens;

  Secrets(Lease lease) {
    // A token that is only a word or two is a stand-in, and may well be ordinary text.
    tokens = Stream.of(lease.getToken(), lease.getUserToken()).filter(token -> token.length() >= 8).toList();
  }

  boolean areIn(String text) {
    return tokens.stream().anyMatch(text::contains);
  }

  String redact(String text) {
    String redacted = text;
    for (String token : tokens) {
      redacted = redacted.replace(token, "[secret]");
    }
    return redacted;
  }

  String message(String text) {
    return Protos.clip(redact(text), 4000);
  }

  /** Where the end of a text begins that more text could make into a secret, or into a whole character. */
  int doubtfulFrom(String text) {
    int longest = tokens.stream().mapToInt(String::length).max().orElse(1);
    for (int start = Math.max(0, text.length() - longest); start < text.length(); start++) {
      String end = text.substring(start);
      if (tokens.stream().anyMatch(token -> token.startsWith(end))
          || (end.length() == 1 && Character.isHighSurrogate(end.charAt(0)))) {
        return start;
      }
    }
    return text.length();
  }
}
