export const count = new Intl.NumberFormat().format;

const moments = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
});

export const moment = (time: string) => moments.format(new Date(time));

/** TIMED_OUT becomes "Timed out". */
export const words = (value: string) => value.charAt(0) + value.slice(1).toLowerCase().replaceAll("_", " ");

export function duration(seconds: number): string {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const pair = (large: string, small: number, unit: string) => (small ? `${large} ${small}${unit}` : large);
  if (hours >= 24) return pair(`${Math.floor(hours / 24)}d`, hours % 24, "h");
  if (hours) return pair(`${hours}h`, minutes % 60, "m");
  return minutes ? `${minutes}m` : `${seconds}s`;
}

export const amount = new Intl.NumberFormat(undefined, { maximumFractionDigits: 1 }).format;
export const percent = new Intl.NumberFormat(undefined, { style: "percent" }).format;

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${amount(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** What the gateway does not know is a dash, and never 0. */
export const known = <T>(value: T | null | undefined, write: (value: T) => string = String) =>
  value === null || value === undefined ? "–" : write(value);

/** A problem's or an error's message, with what the command that failed had to say. */
export const explain = ({ message, stderr }: { message: string; stderr?: string | null }) =>
  stderr && !message.includes(stderr.trim()) ? `${message} “${stderr.trim()}”` : message;
