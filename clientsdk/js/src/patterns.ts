/** Returns the pattern among these that matches the stream. It costs a lookup for each segment, however many there are. */
export function matching(patterns: { has(pattern: string): boolean }, stream: string): string | undefined {
  if (patterns.has(stream)) return stream;
  for (let end = 0; ; ) {
    const prefix = `${stream.slice(0, end)}*`;
    if (patterns.has(prefix)) return prefix;
    end = stream.indexOf(".", end) + 1;
    if (end === 0) return undefined;
  }
}
