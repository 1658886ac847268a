package dev.baton.client;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.util.JsonGeneratorDelegate;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonMappingException;
import com.fasterxml.jackson.databind.module.SimpleModule;
import java.io.IOException;
import java.lang.reflect.Array;
import java.util.function.Function;

/** JSON has no NaN and no infinity, where Jackson would read and write them as strings. */
final class FiniteNumbers extends JsonGeneratorDelegate {
  private static final String NOT_FINITE = "expected a finite number";

  FiniteNumbers(JsonGenerator out) {
    super(out, false);
  }

  static SimpleModule module() {
    JsonDeserializer<Double> doubles = reader(Double::valueOf);
    JsonDeserializer<Float> floats = reader(Float::valueOf);
    return new SimpleModule("baton-numbers")
        .addDeserializer(Double.class, doubles)
        .addDeserializer(double.class, doubles)
        .addDeserializer(Float.class, floats)
        .addDeserializer(float.class, floats)
        .addDeserializer(double[].class, arrayReader(double[].class, Double[].class))
        .addDeserializer(float[].class, arrayReader(float[].class, Float[].class));
  }

  /** Jackson reads an array of primitives without the reader of its items. */
  private static <T> JsonDeserializer<T> arrayReader(Class<T> primitives, Class<? extends Number[]> boxes) {
    return new JsonDeserializer<>() {
      @Override
      public T deserialize(JsonParser in, DeserializationContext context) throws IOException {
        Number[] numbers = context.readValue(in, boxes);
        Object array = Array.newInstance(primitives.getComponentType(), numbers.length);
        for (int index = 0; index < numbers.length; index++) {
          if (numbers[index] == null) {
            throw JsonMappingException.from(in, NOT_FINITE);
          }
          Array.set(array, index, numbers[index]);
        }
        return primitives.cast(array);
      }
    };
  }

  private static <T extends Number> JsonDeserializer<T> reader(Function<String, T> parse) {
    return new JsonDeserializer<>() {
      @Override
      public T deserialize(JsonParser in, DeserializationContext context) throws IOException {
        T number = in.currentToken().isNumeric() ? parse.apply(in.getText()) : null;
        if (number == null || !Double.isFinite(number.doubleValue())) {
          throw JsonMappingException.from(in, NOT_FINITE);
        }
        return number;
      }
    };
  }

  @Override
  public void writeNumber(double number) throws IOException {
    check(number);
    super.writeNumber(number);
  }

  @Override
  public void writeNumber(float number) throws IOException {
    check(number);
    super.writeNumber(number);
  }

  @Override
  public void writeArray(double[] numbers, int offset, int length) throws IOException {
    for (int index = offset; index < offset + length; index++) {
      check(numbers[index]);
    }
    super.writeArray(numbers, offset, length);
  }

  private void check(double number) throws JsonMappingException {
    if (!Double.isFinite(number)) {
      throw JsonMappingException.from(this, NOT_FINITE + ", not " + number);
    }
  }
}
