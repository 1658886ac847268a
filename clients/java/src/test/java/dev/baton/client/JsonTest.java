package dev.baton.client;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class JsonTest {
  record Reading(long id, double value, List<String> tags, Optional<String> unit, @Nullable BigDecimal price) {}

  private static Reading read(String json) {
    return Json.read(json.replace('\'', '"'), Reading.class, null);
  }

  @Test
  void whatIsMarkedMayBeMissing() {
    assertEquals(new Reading(1, 2, List.of(), Optional.empty(), null), read("{'id':1,'value':2,'tags':[]}"));
  }

  @Test
  void aMisfitNamesItsField() {
    Map<String, String> fields = Map.of(
        "{'id':9223372036854775808,'value':2,'tags':[]}", "id:",
        "{'id':'1','value':2,'tags':[]}", "id:",
        "{'id':1,'value':1e999,'tags':[]}", "value:",
        "{'id':1,'value':'NaN','tags':[]}", "value:",
        "{'id':1,'value':2,'tags':null}", "tags:",
        "{'id':1,'value':2,'tags':[null]}", "tags[0]:",
        "{'id':1,'value':2}", "tags:");
    fields.forEach((json, field) -> {
      String message = assertThrows(OutputException.class, () -> read(json), json).getMessage();
      assertTrue(message.startsWith(field), message);
    });
  }

  @Test
  void aNumberThatIsNotFiniteIsNotWritten() {
    for (Object value : List.of(Double.NaN, Float.POSITIVE_INFINITY, new double[] {Double.NaN})) {
      String message = assertThrows(InvalidRequestException.class, () -> Json.write(Map.of("mean", value))).getMessage();
      assertTrue(message.startsWith("mean: expected a finite number"), message);
    }
  }

  @Test
  void anArrayHoldsOnlyFiniteNumbers() {
    assertArrayEquals(new float[] {1, 0.5f}, Json.<float[]>read("[1, 0.5]", float[].class, null));
    assertThrows(OutputException.class, () -> Json.read("[1e999]", double[].class, null));
  }

  @Test
  void aSchemaRequiresWhatIsNotMarked() throws IOException {
    assertEquals("[\"id\",\"tags\",\"value\"]", Json.MAPPER.readTree(Schemas.of(Reading.class)).get("required").toString());
    assertEquals("", Schemas.of(String.class));
  }

  @Test
  void canonicalTextHasSortedKeysAndEveryDigit() {
    assertEquals("{\"a\":0.10000000000000000001,\"b\":1}", Json.canonical("{\"b\": 1, \"a\": 0.10000000000000000001}"));
  }
}
