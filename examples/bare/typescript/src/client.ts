// Connects to Baton, and reads its typed errors.
import { type Client, ConnectError, createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { HandoffService } from "./gen/baton/v1/handoff_service_pb.js";
import { BadRequestSchema, type ErrorInfo, ErrorInfoSchema } from "./gen/google/rpc/error_details_pb.js";

const bearer: Interceptor = (next) => (request) => {
  request.header.set("authorization", `Bearer ${process.env.BATON_TOKEN ?? ""}`);
  return next(request);
};

export const baton: Client<typeof HandoffService> = createClient(
  HandoffService,
  createGrpcTransport({
    baseUrl: process.env.BATON_ADDR ?? "http://127.0.0.1:7470",
    interceptors: [bearer],
  }),
);

export function errorInfo(error: unknown): ErrorInfo | undefined {
  return ConnectError.from(error).findDetails(ErrorInfoSchema)[0];
}

export function describe(cause: unknown): string {
  const error = ConnectError.from(cause);
  const lines = [`error: ${error.rawMessage}`];
  const info = errorInfo(error);
  if (info) {
    lines.push(`reason: ${info.reason}`);
    lines.push(...Object.entries(info.metadata).map(([key, value]) => `metadata ${key}: ${value}`));
  }
  for (const { fieldViolations } of error.findDetails(BadRequestSchema)) {
    lines.push(...fieldViolations.map((fault) => `field ${fault.field}: ${fault.description}`));
  }
  return lines.join("\n");
}
