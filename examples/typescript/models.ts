import { z } from "zod";

export const Log = z.object({ lines: z.array(z.string()) });
export const Count = z.object({ errors: z.int() });
