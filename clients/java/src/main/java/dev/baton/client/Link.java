package dev.baton.client;

import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.TlsChannelCredentials;
import io.grpc.util.CertificateUtils;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.PrivateKey;
import java.security.Signature;
import java.security.cert.CertificateFactory;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** The channel to one server, which is made anew when a certificate is renewed. */
final class Link {
  private static final Pattern LOOPBACK = Pattern.compile("(?i)localhost|127(\\.\\d{1,3}){3}|\\[::1]");

  final URI address;
  volatile boolean hasAnswered;
  private final Renewed<ManagedChannel> channel;
  private volatile boolean isClosed;

  /** Each path may be null. */
  Link(String address, Path authority, Path certificate, Path key) {
    this.address = parse(address);
    List<Path> paths = Stream.of(authority, certificate, key).filter(Objects::nonNull).toList();
    if ((certificate == null) != (key == null)) {
      throw Failures.invalid("a client certificate and its key go together");
    }
    if (!paths.isEmpty() && !isSecure()) {
      throw Failures.invalid("certificates need an https address");
    }
    channel = new Renewed<>(
        paths, texts -> open(texts.get(authority), texts.get(certificate), texts.get(key)), ManagedChannel::shutdown);
  }

  /** People leave the scheme off, as gRPC's own tools do. Beyond loopback, that means TLS. */
  static URI parse(String text) {
    String address = text.strip();
    if (address.contains("@")) {
      throw Failures.invalid("the address cannot hold a user or a password");
    }
    boolean isLoopback = LOOPBACK.matcher(address.replaceFirst("(:\\d+)?/?$", "")).matches();
    String url = address.contains("://") ? address : (isLoopback ? "http://" : "https://") + address;
    if (!url.matches("https?://([\\w.-]+|\\[[\\p{XDigit}:.]+])(:\\d{1,5})?/?")) {
      throw Failures.invalid("the address must be like http://127.0.0.1:7470");
    }
    try {
      return new URI(url);
    } catch (URISyntaxException cause) {
      throw Failures.invalid("the address is malformed: " + cause.getReason());
    }
  }

  ManagedChannel channel() {
    if (isClosed) {
      throw Failures.invalid("the client is closed");
    }
    return channel.get();
  }

  /** gRPC's own pauses between connections grow to minutes. */
  void reconnect() {
    channel.fresh().resetConnectBackoff();
  }

  void close() {
    isClosed = true;
    channel.get().shutdownNow();
  }

  private boolean isSecure() {
    return address.getScheme().equals("https");
  }

  private ManagedChannel open(String authority, String certificate, String key) {
    try {
      TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder();
      if (authority != null) {
        tls.trustManager(streamOf(authority));
      }
      if (certificate != null) {
        checkPair(certificate, key);
        tls.keyManager(streamOf(certificate), streamOf(key));
      }
      String host = address.getAuthority();
      String target = host.matches(".*:\\d+") ? host : host + (isSecure() ? ":443" : ":80");
      return Grpc.newChannelBuilder(target, isSecure() ? tls.build() : InsecureChannelCredentials.create())
          .directExecutor()
          .disableRetry()
          .keepAliveTime(30, TimeUnit.SECONDS)
          // The server bounds its responses, by a limit that its operator may raise.
          .maxInboundMessageSize(Integer.MAX_VALUE)
          .build();
    } catch (IOException | GeneralSecurityException | RuntimeException cause) {
      throw Failures.invalid("cannot set up the connection to " + address + ": " + cause.getMessage());
    }
  }

  /** gRPC takes any key with any certificate, and then fails each handshake. */
  private static void checkPair(String certificate, String key) throws IOException, GeneralSecurityException {
    PrivateKey signer = CertificateUtils.getPrivateKey(streamOf(key));
    Signature signature = Signature.getInstance(signer.getAlgorithm().equals("EC") ? "SHA256withECDSA" : "SHA256withRSA");
    signature.initSign(signer);
    byte[] signed = signature.sign();
    // One file may hold both, with the key first.
    String chain = certificate.substring(Math.max(0, certificate.indexOf("-----BEGIN CERTIFICATE-----")));
    signature.initVerify(CertificateFactory.getInstance("X.509").generateCertificate(streamOf(chain)).getPublicKey());
    if (!signature.verify(signed)) {
      throw new GeneralSecurityException("the client's key does not match its certificate");
    }
  }

  private static InputStream streamOf(String pem) {
    return new ByteArrayInputStream((pem + "\n").getBytes(StandardCharsets.UTF_8));
  }
}
