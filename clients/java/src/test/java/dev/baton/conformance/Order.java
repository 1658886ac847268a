package dev.baton.conformance;

import com.fasterxml.jackson.annotation.JsonProperty;
import dev.baton.client.BatonFile;
import dev.baton.client.Nullable;
import java.math.BigDecimal;
import java.util.List;
import java.util.stream.Stream;

/** The payload and the result of every scenario. */
record Order(
    @JsonProperty("case") String scenario,
    long id,
    BigDecimal amount,
    String text,
    List<String> stamps,
    List<String> to,
    @Nullable BatonFile file) {

  Order withText(Object other) {
    return new Order(scenario, id, amount, other.toString(), stamps, to, file);
  }

  Order withFile(BatonFile other) {
    return new Order(scenario, id, amount, text, stamps, to, other);
  }

  /** The last agent only stamps it. */
  Order forwardedTo(List<String> rest) {
    return new Order(rest.isEmpty() ? "stamp" : scenario, id, amount, text, stamps, rest, file);
  }

  Order stamped() {
    return new Order(scenario, id, amount, text, Stream.concat(stamps.stream(), Stream.of("java")).toList(), to, file);
  }
}
