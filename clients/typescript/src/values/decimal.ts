const NUMBER = /^(-?)(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;
/** A short text such as `1e999999999` must not fill the memory. */
const LONGEST_INTEGER = 10_000;

/** A JSON number that keeps every digit. To compute with it, give its text to a library for decimals. */
export class Decimal {
  readonly text: string;

  constructor(value: string | number | bigint) {
    this.text = String(value);
    if (!NUMBER.test(this.text)) throw new RangeError(`${JSON.stringify(this.text)} is not a finite JSON number`);
  }

  /** Compares values, so that 1.50 equals 1.5. */
  equals(other: Decimal): boolean {
    const [ours, theirs] = [partsOf(this), partsOf(other)];
    return ours.digits === theirs.digits && ours.exponent === theirs.exponent;
  }

  /** The double that prints as the same value, if there is one. */
  asNumber(): number | undefined {
    const number = Number(this.text);
    return Number.isFinite(number) && this.equals(new Decimal(number)) ? number : undefined;
  }

  /** Its value, if that is whole. */
  asBigInt(): bigint | undefined {
    const { digits, exponent } = partsOf(this);
    return exponent >= 0 && exponent <= LONGEST_INTEGER ? BigInt(digits) * 10n ** BigInt(exponent) : undefined;
  }

  toString(): string {
    return this.text;
  }

  /** `JSON.stringify` can only keep the digits as a string. `stringifyJson` writes a number. */
  toJSON(): string {
    return this.text;
  }

  /** Arithmetic would round it in silence. */
  [Symbol.toPrimitive](hint: string): string {
    if (hint !== "string") throw new TypeError("a Decimal does no arithmetic: use its text, or asNumber()");
    return this.text;
  }
}

/** The digits have their sign, and no zero at either end. */
function partsOf({ text }: Decimal): { digits: string; exponent: number } {
  const [, sign = "", whole = "", fraction = "", exponent = "0"] = NUMBER.exec(text) ?? [];
  const digits = (whole + fraction).replace(/^0+/, "");
  let end = digits.length;
  while (digits[end - 1] === "0") end -= 1;
  if (end === 0) return { digits: "0", exponent: 0 };
  return { digits: sign + digits.slice(0, end), exponent: Number(exponent) - fraction.length + digits.length - end };
}
