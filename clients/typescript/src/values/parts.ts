import type { DialogueTurn, Part, ResultPacket } from "../proto.js";
import { BatonFile, type Origin } from "./file.js";
import { read } from "./json.js";

export type Content = Pick<Part, "content">;

export function jsonPart(value: string): Content {
  return { content: { case: "json", value } };
}

/** Its artifacts' parts, and its output. */
export function partsOf(result: ResultPacket | undefined): Content[] {
  const parts = result?.artifacts.flatMap((artifact) => artifact.parts) ?? [];
  return result?.output.case === "outputJson" ? [...parts, jsonPart(result.output.value)] : parts;
}

/** The files in some parts, each once. */
export function filesIn(parts: Content[], origin: Origin): BatonFile[] {
  const files: BatonFile[] = [];
  for (const { content } of parts) {
    if (content.case === "file") files.push(BatonFile.received(content.value, origin));
    if (content.case === "json") read(content.value, origin, files);
  }
  return [...new Map(files.map((file) => [file.sha256 + file.name, file])).values()];
}

/** What was said, with a word for what is no text. */
export function textOf(turn: DialogueTurn | undefined): string {
  const texts = turn?.parts.map(({ content }) => {
    if (content.case === "file") return content.value.name;
    return content.case === "data" ? "(binary data)" : content.value;
  });
  return texts?.join("\n") ?? "";
}
