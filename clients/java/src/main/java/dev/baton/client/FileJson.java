package dev.baton.client;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.module.SimpleModule;
import dev.baton.v1.File;
import dev.baton.v1.Part;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;

/** How a file stands in JSON. Jackson's attributes carry where it came from, and collect those that are written. */
final class FileJson {
  record Reference(
      @JsonProperty("baton_file") String sha256,
      long size,
      @Nullable String name,
      @JsonProperty("media_type") @Nullable String mediaType) {}

  private FileJson() {}

  static SimpleModule module() {
    JsonSerializer<BatonFile> writer = new JsonSerializer<>() {
      @Override
      public void serialize(BatonFile file, JsonGenerator out, SerializerProvider provider) throws IOException {
        ((Json.Written) provider.getAttribute(Json.Written.class)).files().add(file);
        provider.defaultSerializeValue(new Reference(file.sha256(), file.size(), file.name(), file.mediaType()), out);
      }
    };
    JsonDeserializer<BatonFile> reader = new JsonDeserializer<>() {
      @Override
      public BatonFile deserialize(JsonParser in, DeserializationContext context) throws IOException {
        Reference reference = context.readValue(in, Reference.class);
        File.Builder stored = File.newBuilder().setSha256(reference.sha256()).setSize(reference.size());
        stored.setName(Objects.toString(reference.name(), "")).setMediaType(Objects.toString(reference.mediaType(), ""));
        return BatonFile.received(stored.build(), (Origin) context.getAttribute(Origin.class));
      }
    };
    return new SimpleModule("baton-files").addSerializer(BatonFile.class, writer).addDeserializer(BatonFile.class, reader);
  }

  /** The files in some parts, each once. */
  static List<BatonFile> filesIn(List<Part> parts, Origin origin) {
    Map<String, BatonFile> files = new java.util.LinkedHashMap<>();
    Consumer<BatonFile> found = file -> files.putIfAbsent(file.sha256() + file.name(), file);
    for (Part part : parts) {
      if (part.hasFile()) {
        found.accept(BatonFile.received(part.getFile(), origin));
      } else if (!part.getJson().isEmpty()) {
        search(Json.read(part.getJson(), JsonNode.class, origin), origin, found);
      }
    }
    return List.copyOf(files.values());
  }

  private static void search(JsonNode value, Origin origin, Consumer<BatonFile> found) {
    if (value.path("baton_file").isTextual() && value.path("size").isIntegralNumber()) {
      found.accept(Json.read(value.toString(), BatonFile.class, origin));
    } else {
      value.forEach(member -> search(member, origin, found));
    }
  }
}
