package dev.baton.client;

import dev.baton.v1.DownloadFileRequest;
import dev.baton.v1.DownloadFileResponse;
import dev.baton.v1.FileServiceGrpc;
import java.io.IOException;
import java.io.InputStream;
import java.security.MessageDigest;

/** A stored file's bytes, checked against its digest. */
final class Download extends InputStream {
  private final Cursor<DownloadFileRequest, DownloadFileResponse> pieces;
  private final MessageDigest digest = Digests.sha256();
  private final String expected;
  private InputStream piece = InputStream.nullInputStream();
  /** Null until the end. */
  private String found;

  Download(Origin origin, String sha256) {
    expected = sha256;
    DownloadFileRequest.Builder request = DownloadFileRequest.newBuilder().setSha256(sha256);
    pieces = piecesOf(origin.connection(), request.setHandoffId(origin.handoffId()).build());
  }

  static Cursor<DownloadFileRequest, DownloadFileResponse> piecesOf(Connection connection, DownloadFileRequest first) {
    return new Cursor<>(
        connection,
        FileServiceGrpc.getDownloadFileMethod(),
        first,
        (request, response) -> request.toBuilder().setOffset(request.getOffset() + response.getData().size()).build());
  }

  @Override
  public int read() throws IOException {
    return hasMore() ? piece.read() : -1;
  }

  @Override
  public int read(byte[] target, int offset, int length) throws IOException {
    return length == 0 ? 0 : hasMore() ? piece.read(target, offset, length) : -1;
  }

  @Override
  public void close() {
    pieces.close();
  }

  private boolean hasMore() throws IOException {
    while (found == null && piece.available() == 0) {
      DownloadFileResponse response = pieces.next();
      if (response == null) {
        found = Digests.hex(digest);
      } else {
        digest.update(response.getData().asReadOnlyByteBuffer());
        piece = response.getData().newInput();
      }
    }
    if (found != null && !found.equals(expected)) {
      throw new IOException("the bytes that came for the file " + expected + " have another digest");
    }
    return found == null;
  }
}
