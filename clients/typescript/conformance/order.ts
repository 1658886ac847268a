import { file, decimal, int64 } from "baton-client/zod";
import { z } from "zod";

export const Order = z.object({
  case: z.string(),
  id: int64,
  amount: decimal,
  text: z.string(),
  stamps: z.array(z.string()),
  to: z.array(z.string()),
  file: file.nullish(),
});
export type Order = z.infer<typeof Order>;
