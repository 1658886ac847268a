package dev.baton.client;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.AnnotationIntrospector;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonMappingException;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.cfg.CoercionAction;
import com.fasterxml.jackson.databind.cfg.CoercionInputShape;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.introspect.JacksonAnnotationIntrospector;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.type.LogicalType;
import com.fasterxml.jackson.datatype.jdk8.Jdk8Module;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.io.IOException;
import java.io.StringWriter;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;

/** Turns values into JSON and back, with no coercion and no rounding. */
final class Json {
  static final ObjectMapper MAPPER = JsonMapper.builder()
      .addModules(new Jdk8Module(), new JavaTimeModule(), FileJson.module(), FiniteNumbers.module())
      .annotationIntrospector(AnnotationIntrospector.pair(new Components(), new JacksonAnnotationIntrospector()))
      .disable(MapperFeature.ALLOW_COERCION_OF_SCALARS)
      .disable(DeserializationFeature.ACCEPT_FLOAT_AS_INT, DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
      .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS, SerializationFeature.WRITE_DURATIONS_AS_TIMESTAMPS)
      .disable(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES)
      .enable(
          DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS,
          DeserializationFeature.FAIL_ON_NULL_FOR_PRIMITIVES,
          DeserializationFeature.FAIL_ON_NUMBERS_FOR_ENUMS,
          DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
      .withCoercionConfig(LogicalType.Textual, text -> text
          .setCoercion(CoercionInputShape.Integer, CoercionAction.Fail)
          .setCoercion(CoercionInputShape.Float, CoercionAction.Fail)
          .setCoercion(CoercionInputShape.Boolean, CoercionAction.Fail))
      .build();

  /** A value's text, and the files in it, which have yet to be uploaded. */
  record Written(String json, List<BatonFile> files) {}

  private Json() {}

  static Written write(Object value) {
    Written collected = new Written("", new ArrayList<>());
    StringWriter text = new StringWriter();
    try (JsonGenerator out = new FiniteNumbers(MAPPER.createGenerator(text))) {
      MAPPER.writer().withAttribute(Written.class, collected).writeValue(out, value);
    } catch (IOException cause) {
      throw Failures.invalid(describe(cause));
    }
    return new Written(text.toString(), collected.files());
  }

  static <T> T read(String json, Type type, Origin origin) {
    T value;
    try {
      value = MAPPER.readerFor(MAPPER.constructType(type))
          .withAttribute(Origin.class, origin)
          .readValue(json.isEmpty() ? "null" : json);
    } catch (IOException cause) {
      throw new OutputException("DOES_NOT_FIT", describe(cause));
    }
    if (value == null && type != Void.class && type != Object.class) {
      throw new OutputException("DOES_NOT_FIT", "expected a " + type.getTypeName() + ", but there is no value");
    }
    return value;
  }

  /** With its keys sorted, since a map may have another order in each process. */
  static String canonical(String json) {
    try {
      return json.isEmpty()
          ? json
          : MAPPER.writer().with(JsonNodeFeature.WRITE_PROPERTIES_SORTED).writeValueAsString(MAPPER.readTree(json));
    } catch (JsonProcessingException cause) {
      throw Failures.invalid(describe(cause));
    }
  }

  private static String describe(IOException cause) {
    if (!(cause instanceof JsonMappingException misfit)) {
      return cause instanceof JsonProcessingException malformed ? malformed.getOriginalMessage() : cause.toString();
    }
    String field = misfit.getPath().stream()
        .map(step -> step.getFieldName() == null ? "[" + step.getIndex() + "]" : "." + step.getFieldName())
        .collect(Collectors.joining())
        .replaceFirst("^\\.", "");
    // Jackson's advice on its own settings is of no use to the sender.
    String message = misfit.getOriginalMessage().replaceFirst(" \\((but (could|might)|set Deserial).*", "");
    return field.isEmpty() ? message : field + ": " + message;
  }
}
