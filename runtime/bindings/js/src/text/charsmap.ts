/** SentencePiece's normalizer, which the library replaces with NFKC. It is a double-array trie, and then strings. */
export function charsmapNormalizer(base64: string): (text: string) => string {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  if (bytes.length === 0) return (text) => text;
  const trieBytes = new DataView(bytes.buffer).getUint32(0, true);
  const units = new Uint32Array(bytes.buffer, 4, trieBytes / 4);
  const strings = bytes.subarray(4 + trieBytes);
  const offsetOf = (unit: number) => (unit >>> 10) << ((unit & 0x200) >> 6);
  const encoder = new TextEncoder();
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  /** What stands for the shortest key that `text` starts with. */
  const replacement = (text: string): string | undefined => {
    let place = offsetOf(units[0]);
    for (const byte of encoder.encode(text)) {
      place ^= byte;
      const unit = units[place];
      if (byte === 0 || (unit & 0x800000ff) !== byte) return undefined;
      place ^= offsetOf(unit);
      const start = units[place] & 0x7fffffff;
      if (unit & 0x100) return decoder.decode(strings.subarray(start, strings.indexOf(0, start)));
    }
    return undefined;
  };

  // Rust's library looks a short grapheme up whole, and otherwise each of its characters.
  const segmenter = new Intl.Segmenter("en");
  const normalize = ({ segment }: Intl.SegmentData) =>
    (encoder.encode(segment).length < 6 ? replacement(segment) : undefined) ??
    Array.from(segment, (letter) => replacement(letter) ?? letter).join("");
  // Segmenting takes a time that grows with the square of a text's length, and no grapheme goes on into a space.
  return (text) => text.replace(/ ?[^ ]+/g, (word) => Array.from(segmenter.segment(word), normalize).join(""));
}
