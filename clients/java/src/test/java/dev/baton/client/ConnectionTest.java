package dev.baton.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import dev.baton.client.testing.PrivateServer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(90)
class ConnectionTest {
  @Test
  void anAddressWithoutASchemeIsPlaintextOnlyOnLoopback() {
    List.of("127.0.0.1:7470", "localhost", "[::1]:7470").forEach(it -> assertEquals("http", Link.parse(it).getScheme()));
    List.of("0.0.0.0:7470", "127.0.0.1.example.com").forEach(it -> assertEquals("https", Link.parse(it).getScheme()));
  }

  @Test
  void aRenewedCertificateIsTakenUp(@TempDir Path folder) throws Exception {
    Path trusted = certificate(folder, "stranger");
    Path real = certificate(folder, "server");
    try (PrivateServer server = PrivateServer.start("--tls-cert", real.toString(), "--tls-key", real + ".key");
        BatonClient client =
            BatonClient.builder(Map.of()).address("https://" + server.address()).caCert(trusted).token("bt_wrong").build()) {
      assertThrows(UnavailableException.class, () -> client.handOff("analyst", 1).start(String.class));
      Files.writeString(trusted, Files.readString(real));
      // Only a call that got through TLS can have its token refused.
      assertThrows(DeniedException.class, () -> client.handOff("analyst", 1).start(String.class));
    }
  }

  private static Path certificate(Path folder, String name) throws Exception {
    String command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
        + " -subj /CN=%1$s -out %1$s -keyout %1$s.key".formatted(name);
    assertEquals(0, new ProcessBuilder(command.split(" ")).directory(folder.toFile()).start().waitFor());
    return folder.resolve(name);
  }
}
