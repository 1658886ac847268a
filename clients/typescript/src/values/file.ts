import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { basename, resolve } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { create } from "@bufbuild/protobuf";
import mime from "mime";
import { BatonError } from "../errors.js";
import { isTransient } from "../faults.js";
import { type File, FileSchema, FileService } from "../proto.js";
import type { Caller } from "../transport/caller.js";

const PIECE_BYTES = 256 << 10;

/** The caller that may read a received file, and the handoff that refers to it. */
export interface Origin {
  caller: Caller;
  handoffId: string;
}
type Open = () => AsyncIterable<Uint8Array>;

/** A file as a value. It is uploaded when it is sent, and downloaded when it is read. */
export class BatonFile {
  readonly #source: Open | Origin;

  private constructor(
    /** Its sender chose this, so never use it as a path. */
    readonly name: string,
    readonly mediaType: string,
    readonly size: number,
    readonly sha256: string,
    source: Open | Origin,
  ) {
    this.#source = source;
  }

  /** The media type follows from the name, unless it is given. */
  static fromBytes(name: string, content: Uint8Array | string, mediaType: string = mediaTypeOf(name)): BatonFile {
    const bytes = Buffer.from(content);
    const pieces = Array.from({ length: Math.ceil(bytes.length / PIECE_BYTES) }, (_, index) =>
      bytes.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES),
    );
    const sha256 = createHash("sha256").update(bytes).digest("hex");
    return new BatonFile(name, mediaType, bytes.length, sha256, () => Readable.from(pieces));
  }

  /** Reads it now for its digest, and again when it is sent. */
  static async fromPath(path: string, options: { name?: string; mediaType?: string } = {}): Promise<BatonFile> {
    const { name = basename(path), mediaType = mediaTypeOf(name) } = options;
    const absolute = resolve(path);
    const open: Open = () => createReadStream(absolute, { highWaterMark: PIECE_BYTES });
    const digest = createHash("sha256");
    let size = 0;
    for await (const piece of open()) {
      digest.update(piece);
      size += piece.length;
    }
    return new BatonFile(name, mediaType, size, digest.digest("hex"), open);
  }

  /** @internal */
  static received({ name, mediaType, size, sha256 }: Omit<File, "$typeName">, origin: Origin): BatonFile {
    return new BatonFile(name, mediaType, Number(size), sha256, origin);
  }

  /** Its bytes, piece by piece. A download is resumed, and ends with an error unless it has the digest. */
  async *stream({ signal }: { signal?: AbortSignal } = {}): AsyncGenerator<Uint8Array> {
    const source = this.#source;
    const digest = createHash("sha256");
    const pieces =
      typeof source === "function" ? source() : this.#download(source.caller.with({ signal }), source.handoffId, 0);
    for await (const piece of pieces) {
      signal?.throwIfAborted();
      digest.update(piece);
      yield piece;
    }
    if (digest.digest("hex") !== this.sha256) {
      throw new BatonError("WRONG_DIGEST", `the bytes of the file ${this.sha256} have another digest`);
    }
  }

  /** All its bytes, in memory. */
  bytes(options: { signal?: AbortSignal } = {}): Promise<Buffer> {
    return buffer(this.stream(options));
  }

  /** All of it as UTF-8, in memory. */
  async text(options: { signal?: AbortSignal } = {}): Promise<string> {
    return (await this.bytes(options)).toString();
  }

  toJSON(): { baton_file: string; size: number; name: string; media_type: string } {
    return { baton_file: this.sha256, size: this.size, name: this.name, media_type: this.mediaType };
  }

  /** @internal */
  toMessage(): File {
    const { name, mediaType, size, sha256 } = this;
    return create(FileSchema, { name, mediaType, size: BigInt(size), sha256 });
  }

  /** @internal */
  async store(caller: Caller): Promise<void> {
    const [open, file] = [this.#source, this.toMessage()];
    if (typeof open !== "function" || (await this.#isReadableBy(caller))) return;
    await caller.upload(FileService.method.uploadFile, async function* () {
      yield { file };
      for await (const data of open()) yield { data };
    });
  }

  /** Asks for its last byte. Whatever else is wrong, the upload will mend or report. */
  async #isReadableBy(caller: Caller): Promise<boolean> {
    try {
      await buffer(this.#download(caller, "", Math.max(0, this.size - 1)));
      return true;
    } catch (error) {
      if (isTransient(error)) throw error;
      return false;
    }
  }

  async *#download(caller: Caller, handoffId: string, start: number): AsyncGenerator<Uint8Array> {
    const request = { sha256: this.sha256, handoffId, offset: BigInt(start) };
    for await (const { data } of caller.stream(FileService.method.downloadFile, () => request)) {
      request.offset += BigInt(data.length);
      yield data;
    }
  }
}

function mediaTypeOf(name: string): string {
  return mime.getType(name) ?? "application/octet-stream";
}
