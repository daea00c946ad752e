export const number = new Intl.NumberFormat("en").format;
export const counted = (count: number, noun: string) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds: number): string {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** A `ts` in the browser's zone, such as 2026-12-25 09:00:00.123. */
export function localTime(ts: number): string {
  const offsetMs = new Date(ts / 1000).getTimezoneOffset() * 60_000;
  return new Date(ts / 1000 - offsetMs).toISOString().slice(0, 23).replace("T", " ");
}

/** A `ts` in RFC 3339, to the microsecond. */
export const utcTime = (ts: number) =>
  `${new Date(Math.floor(ts / 1000)).toISOString().slice(0, 23)}${`${ts % 1000}`.padStart(3, "0")}Z`;

export const ago = (ts: number) => `${duration(Date.now() / 1000 - ts / 1e6)} ago`;

/** Names the first few of `total`. */
export function some(names: string[], total = names.length, most = 8): string {
  const shown = names.slice(0, most);
  return shown.join(", ") + (total > shown.length ? ` and ${number(total - shown.length)} more` : "");
}
