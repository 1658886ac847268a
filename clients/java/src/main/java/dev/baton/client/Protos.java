package dev.baton.client;

import dev.baton.v1.Artifact;
import dev.baton.v1.DialogueTurn;
import dev.baton.v1.Handoff;
import dev.baton.v1.HandoffState;
import dev.baton.v1.Part;
import java.net.URI;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;

/** Small conversions of the generated messages. */
final class Protos {
  private Protos() {}

  static com.google.protobuf.Duration of(Duration time) {
    return com.google.protobuf.Duration.newBuilder().setSeconds(time.getSeconds()).setNanos(time.getNano()).build();
  }

  static Duration of(com.google.protobuf.Duration time) {
    return Duration.ofSeconds(time.getSeconds(), time.getNanos());
  }

  static String word(Enum<?> reason) {
    return reason.name().replaceFirst("^[A-Z]+_REASON_", "");
  }

  static boolean isReady(Handoff status) {
    return status.getIsFinal() || status.getState() == HandoffState.HANDOFF_STATE_NEEDS_INPUT;
  }

  static String textOf(DialogueTurn turn) {
    return turn.getPartsList().stream().map(Protos::textOf).collect(Collectors.joining("\n"));
  }

  private static String textOf(Part part) {
    return switch (part.getContentCase()) {
      case JSON -> part.getJson();
      case URI -> part.getUri();
      case DATA -> "(binary data)";
      case FILE -> part.getFile().getName();
      default -> part.getText();
    };
  }

  static List<Part> partsOf(List<Artifact> artifacts, String json) {
    List<Part> parts = new ArrayList<>();
    artifacts.forEach(artifact -> parts.addAll(artifact.getPartsList()));
    parts.add(Part.newBuilder().setJson(json).build());
    return parts;
  }

  /** The longest start of a text that has at most so many bytes in UTF-8. */
  static String clip(String text, int bytes) {
    int end = 0;
    for (int left = bytes; end < text.length(); end = text.offsetByCodePoints(end, 1)) {
      int point = text.codePointAt(end);
      left -= point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
      if (left < 0) {
        break;
      }
    }
    return text.substring(0, end);
  }
}
