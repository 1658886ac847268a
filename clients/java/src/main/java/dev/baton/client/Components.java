package dev.baton.client;

import com.fasterxml.jackson.annotation.JsonSetter;
import com.fasterxml.jackson.annotation.Nulls;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.introspect.Annotated;
import com.fasterxml.jackson.databind.introspect.AnnotatedMember;
import com.fasterxml.jackson.databind.introspect.AnnotatedParameter;
import com.fasterxml.jackson.databind.introspect.NopAnnotationIntrospector;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.RecordComponent;
import java.lang.reflect.Type;
import java.util.Arrays;
import java.util.Collection;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import java.util.Set;
import java.util.stream.Stream;

/** Makes each component of a record required, unless it is optional or marked as nullable. */
final class Components extends NopAnnotationIntrospector {
  private static final long serialVersionUID = 1;
  private static final Set<Class<?>> OPTIONALS =
      Set.of(Optional.class, OptionalInt.class, OptionalLong.class, OptionalDouble.class);

  static Optional<RecordComponent> named(Class<?> owner, String name) {
    return owner.isRecord()
        ? Arrays.stream(owner.getRecordComponents()).filter(it -> it.getName().equals(name)).findFirst()
        : Optional.empty();
  }

  static boolean mayBeAbsent(RecordComponent component) {
    return OPTIONALS.contains(component.getType())
        || Stream.of(component, component.getAccessor(), component.getAnnotatedType())
            .flatMap(place -> Arrays.stream(place.getAnnotations()))
            .anyMatch(mark -> mark.annotationType().getSimpleName().equals("Nullable"));
  }

  @Override
  public Boolean hasRequiredMarker(AnnotatedMember member) {
    return componentOf(member).map(component -> !mayBeAbsent(component)).orElse(null);
  }

  @Override
  public JsonSetter.Value findSetterInfo(Annotated member) {
    return componentOf(member)
        .map(component -> JsonSetter.Value.construct(
            mayBeAbsent(component) || takesNull(component.getType()) ? Nulls.DEFAULT : Nulls.FAIL,
            itemsTakeNull(component) ? Nulls.DEFAULT : Nulls.FAIL))
        .orElse(JsonSetter.Value.empty());
  }

  private static boolean itemsTakeNull(RecordComponent component) {
    boolean isContainer = Stream.of(Collection.class, Map.class).anyMatch(it -> it.isAssignableFrom(component.getType()));
    if (!isContainer || !(component.getGenericType() instanceof ParameterizedType container)) {
      return true;
    }
    Type[] arguments = container.getActualTypeArguments();
    return takesNull(Json.MAPPER.constructType(arguments[arguments.length - 1]).getRawClass());
  }

  private static boolean takesNull(Class<?> type) {
    return type == Object.class || type == JsonNode.class || OPTIONALS.contains(type);
  }

  private static Optional<RecordComponent> componentOf(Annotated annotated) {
    if (annotated instanceof AnnotatedParameter parameter) {
      RecordComponent[] components = parameter.getDeclaringClass().getRecordComponents();
      boolean isCanonical = components != null && components.length == parameter.getOwner().getParameterCount();
      return isCanonical ? Optional.of(components[parameter.getIndex()]) : Optional.empty();
    }
    return annotated instanceof AnnotatedMember member ? named(member.getDeclaringClass(), member.getName()) : Optional.empty();
  }
}
