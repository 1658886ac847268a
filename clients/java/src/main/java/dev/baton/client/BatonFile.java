package dev.baton.client;

import dev.baton.v1.File;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.URLConnection;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.DigestInputStream;
import java.security.MessageDigest;
import java.util.Objects;

/** A file in a payload, a result or a checkpoint. It is uploaded when it is sent, and downloaded when it is read. */
public final class BatonFile {
  interface Source {
    InputStream open() throws IOException;
  }

  final File stored;
  final boolean isLocal;
  private final Source source;

  private BatonFile(File stored, boolean isLocal, Source source) {
    this.stored = stored;
    this.isLocal = isLocal;
    this.source = source;
  }

  /** Reads it now for its digest, and again when it is sent. */
  public static BatonFile of(Path path) {
    return local(String.valueOf(path.getFileName()), () -> Files.newInputStream(path));
  }

  /** The media type follows from the name. */
  public static BatonFile of(String name, byte[] bytes) {
    byte[] copy = bytes.clone();
    return local(name, () -> new ByteArrayInputStream(copy));
  }

  static BatonFile received(File stored, Origin origin) {
    return new BatonFile(stored, false, () -> new Download(origin, stored.getSha256()));
  }

  private static BatonFile local(String name, Source source) {
    MessageDigest digest = Digests.sha256();
    String mediaType = Objects.toString(URLConnection.guessContentTypeFromName(name), "application/octet-stream");
    try (InputStream bytes = new DigestInputStream(source.open(), digest)) {
      long size = bytes.transferTo(OutputStream.nullOutputStream());
      File.Builder stored = File.newBuilder().setName(name).setMediaType(mediaType).setSize(size);
      return new BatonFile(stored.setSha256(Digests.hex(digest)).build(), true, source);
    } catch (IOException cause) {
      throw new UncheckedIOException("cannot read " + name, cause);
    }
  }

  /** Its sender chose this, so never use it as a path. */
  public String name() {
    return stored.getName();
  }

  /** Such as {@code text/plain}. */
  public String mediaType() {
    return stored.getMediaType();
  }

  /** In bytes. */
  public long size() {
    return stored.getSize();
  }

  /** Its digest, in hexadecimal. */
  public String sha256() {
    return stored.getSha256();
  }

  /** Its bytes as a stream. A download resumes if it breaks, and fails at its end unless it has the digest. */
  public InputStream open() throws IOException {
    return source.open();
  }

  /** All its bytes, in memory. */
  public byte[] readAllBytes() throws IOException {
    try (InputStream bytes = open()) {
      return bytes.readAllBytes();
    }
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof BatonFile file && stored.equals(file.stored);
  }

  @Override
  public int hashCode() {
    return stored.hashCode();
  }

  @Override
  public String toString() {
    return name() + " (" + size() + " bytes)";
  }
}
