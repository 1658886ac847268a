package dev.baton.client;

import io.grpc.Metadata;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Who calls, and with what token. It is no record, since that would print the token. */
final class Caller {
  private final Map<String, String> headers = new HashMap<>();
  private final String token;
  private final Renewed<String> tokenFile;

  /** Each argument may be null. */
  Caller(String token, Path tokenFile, String agent, String namespace) {
    this.token = token == null ? "" : printable(token.strip(), "token");
    this.tokenFile =
        tokenFile == null ? null : new Renewed<>(List.of(tokenFile), texts -> tokenIn(texts.get(tokenFile)), old -> {});
    if (agent != null) {
      headers.put("baton-as", printable(agent, "agent's name"));
    }
    if (namespace != null) {
      headers.put("baton-namespace", printable(namespace, "namespace"));
    }
  }

  String token() {
    return tokenFile == null ? token : tokenFile.get();
  }

  boolean hasTokenFile() {
    return tokenFile != null;
  }

  boolean hasOtherTokenThan(String refused) {
    return tokenFile != null && !tokenFile.fresh().equals(refused);
  }

  Metadata headers(String bearer) {
    Metadata metadata = new Metadata();
    headers.forEach((name, value) -> metadata.put(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER), value));
    if (!bearer.isEmpty()) {
      metadata.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + bearer);
    }
    return metadata;
  }

  private static String tokenIn(String text) {
    if (text.isEmpty()) {
      throw new DeniedException("UNAUTHENTICATED", "the token file is empty");
    }
    return printable(text, "token");
  }

  private static String printable(String value, String what) {
    if (!value.chars().allMatch(letter -> letter >= ' ' && letter <= '~')) {
      throw Failures.invalid("the " + what + " must be printable ASCII");
    }
    return value;
  }
}
