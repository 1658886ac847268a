package dev.baton.client;

import com.google.protobuf.ByteString;
import dev.baton.v1.DownloadFileRequest;
import dev.baton.v1.DownloadFileResponse;
import dev.baton.v1.FileServiceGrpc;
import dev.baton.v1.UploadFileRequest;
import dev.baton.v1.UploadFileResponse;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.List;

/** Stores local files. The server refuses bytes that have another digest. */
final class Uploads {
  private static final int PIECE_BYTES = 256 << 10;

  private Uploads() {}

  static void store(Connection connection, List<BatonFile> files) {
    for (BatonFile file : files) {
      if (file.isLocal && !canRead(connection, file)) {
        upload(connection, file);
      }
    }
  }

  private static void upload(Connection connection, BatonFile file) {
    Retries retries = new Retries(connection);
    while (true) {
      Exchange<UploadFileRequest, UploadFileResponse> exchange =
          new Exchange<>(connection, FileServiceGrpc.getUploadFileMethod());
      try (exchange; InputStream bytes = file.open()) {
        boolean isHeard = exchange.send(UploadFileRequest.newBuilder().setFile(file.stored).build());
        for (byte[] piece; isHeard && (piece = bytes.readNBytes(PIECE_BYTES)).length > 0; ) {
          isHeard = exchange.send(UploadFileRequest.newBuilder().setData(ByteString.copyFrom(piece)).build());
        }
        exchange.finishSending();
        exchange.only(Exchange.SILENCE.multipliedBy(10));
        return;
      } catch (StatusRuntimeException failed) {
        retries.pauseAfter(failed, exchange, false);
      } catch (IOException cause) {
        throw new UncheckedIOException("cannot read " + file.name(), cause);
      }
    }
  }

  /** Asks for its last byte. Whatever else is wrong, the upload will mend or report. */
  private static boolean canRead(Connection connection, BatonFile file) {
    DownloadFileRequest request =
        DownloadFileRequest.newBuilder().setSha256(file.sha256()).setOffset(Math.max(0, file.size() - 1)).build();
    try (Cursor<DownloadFileRequest, DownloadFileResponse> pieces = Download.piecesOf(connection, request)) {
      pieces.stream().forEach(piece -> {});
      return true;
    } catch (UnavailableException outage) {
      throw outage;
    } catch (BatonException refused) {
      return false;
    }
  }
}
