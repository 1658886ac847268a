package dev.baton.client;

import static java.nio.file.StandardCopyOption.REPLACE_EXISTING;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotSame;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.baton.client.testing.PrivateServer;
import io.grpc.ManagedChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(90)
class ConnectionTest {
  /** No call is made, so nothing connects to it. */
  private static final String SECURE = "https://127.0.0.1:7470";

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

  @Test
  void aClientCannotBeginWithAnotherCertificatesKey(@TempDir Path folder) throws Exception {
    Path certificate = certificate(folder, "new");
    Path key = Path.of(certificate(folder, "old") + ".key");
    BatonException refusal = assertThrows(BatonException.class, () -> new Link(SECURE, null, certificate, key));
    assertTrue(refusal.getMessage().contains("does not match"), refusal.getMessage());
  }

  @Test
  void aNewCertificateWaitsForItsKey(@TempDir Path folder) throws Exception {
    Path used = certificate(folder, "used");
    Path renewed = certificate(folder, "new");
    Link link = new Link(SECURE, null, used, Path.of(used + ".key"));
    ManagedChannel first = link.channel();
    Files.copy(renewed, used, REPLACE_EXISTING);
    link.reconnect();
    assertSame(first, link.channel());
    Files.copy(Path.of(renewed + ".key"), Path.of(used + ".key"), REPLACE_EXISTING);
    link.reconnect();
    assertNotSame(first, link.channel());
    link.close();
  }

  @Test
  void aClientThatIsMadeDuringARenewalWaitsForTheKey(@TempDir Path folder) throws Exception {
    Path certificate = certificate(folder, "new");
    certificate(folder, "old");
    // The pipe opens when the client reads it, so the new key lands just after that.
    String renewal = "mkfifo used.key; { mv new.key used.key; cat old.key; } > used.key &";
    assertEquals(0, new ProcessBuilder("sh", "-c", renewal).directory(folder.toFile()).start().waitFor());
    assertDoesNotThrow(() -> new Link(SECURE, null, certificate, folder.resolve("used.key"))).close();
  }

  @Test
  void anRsaKeyIsTakenWithItsCertificate(@TempDir Path folder) throws Exception {
    Path certificate = certificate(folder, "rsa", "rsa:2048");
    assertDoesNotThrow(() -> new Link(SECURE, null, certificate, Path.of(certificate + ".key"))).close();
  }

  @Test
  void oneFileMayHoldTheKeyAndItsCertificate(@TempDir Path folder) throws Exception {
    Path certificate = certificate(folder, "own");
    String both = Files.readString(Path.of(certificate + ".key")) + Files.readString(certificate);
    Path file = Files.writeString(folder.resolve("both"), both.replace("\n", "\r\n"));
    assertDoesNotThrow(() -> new Link(SECURE, null, file, file)).close();
  }

  private static Path certificate(Path folder, String name) throws Exception {
    return certificate(folder, name, "ec -pkeyopt ec_paramgen_curve:P-256");
  }

  private static Path certificate(Path folder, String name, String kindOfKey) throws Exception {
    String command = "openssl req -x509 -newkey " + kindOfKey + " -nodes -addext subjectAltName=IP:127.0.0.1"
        + " -subj /CN=%1$s -out %1$s -keyout %1$s.key".formatted(name);
    assertEquals(0, new ProcessBuilder(command.split(" ")).directory(folder.toFile()).start().waitFor());
    return folder.resolve(name);
  }
}
