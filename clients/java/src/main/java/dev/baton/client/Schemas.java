package dev.baton.client;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.github.victools.jsonschema.generator.CustomDefinition;
import com.github.victools.jsonschema.generator.FieldScope;
import com.github.victools.jsonschema.generator.Option;
import com.github.victools.jsonschema.generator.OptionPreset;
import com.github.victools.jsonschema.generator.SchemaGenerator;
import com.github.victools.jsonschema.generator.SchemaGeneratorConfigBuilder;
import com.github.victools.jsonschema.generator.SchemaVersion;
import com.github.victools.jsonschema.module.jackson.JacksonModule;
import com.github.victools.jsonschema.module.jackson.JacksonOption;
import java.lang.reflect.RecordComponent;
import java.lang.reflect.Type;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** The JSON Schema of a result's type. */
final class Schemas {
  private static final Map<Type, String> KNOWN = new ConcurrentHashMap<>();
  private static final Set<Type> WITHOUT_SCHEMA = Set.of(String.class, Object.class, JsonNode.class, Void.class);

  private Schemas() {}

  /** Empty for a type that takes any text, or any value. */
  static String of(Type type) {
    return WITHOUT_SCHEMA.contains(type) ? "" : KNOWN.computeIfAbsent(type, Schemas::generate);
  }

  private static String generate(Type output) {
    SchemaGeneratorConfigBuilder config =
        new SchemaGeneratorConfigBuilder(SchemaVersion.DRAFT_2020_12, OptionPreset.PLAIN_JSON)
            .with(Option.MAP_VALUES_AS_ADDITIONAL_PROPERTIES)
            .with(new JacksonModule(
                JacksonOption.FLATTENED_ENUMS_FROM_JSONVALUE, JacksonOption.FLATTENED_ENUMS_FROM_JSONPROPERTY));
    config.forFields()
        .withRequiredCheck(field -> componentOf(field).filter(it -> !Components.mayBeAbsent(it)).isPresent())
        .withNullableCheck(
            field -> field.isFakeContainerItemScope() ? null : componentOf(field).map(Components::mayBeAbsent).orElse(null));
    config.forTypesInGeneral().withCustomDefinitionProvider((type, context) -> {
      Class<?> raw = type.getErasedType();
      if (raw == BatonFile.class) {
        return new CustomDefinition(context.createDefinition(context.getTypeContext().resolve(FileJson.Reference.class)));
      }
      ObjectNode schema = Json.MAPPER.createObjectNode();
      if (raw == byte[].class) {
        return new CustomDefinition(schema.put("type", "string"), true);
      }
      if (raw == OptionalInt.class || raw == OptionalLong.class || raw == OptionalDouble.class) {
        return new CustomDefinition(schema.put("type", raw == OptionalDouble.class ? "number" : "integer"), true);
      }
      return JsonNode.class.isAssignableFrom(raw) ? new CustomDefinition(schema, true) : null;
    });
    return new SchemaGenerator(config.build()).generateSchema(output).toString();
  }

  private static Optional<RecordComponent> componentOf(FieldScope field) {
    return Components.named(field.getRawMember().getDeclaringClass(), field.getDeclaredName());
  }
}
