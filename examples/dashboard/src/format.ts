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

/** A problem's or an error's message, with what the command that failed had to say. */
export const explain = ({ message, stderr }: { message: string; stderr?: string | null }) =>
  stderr && !message.includes(stderr.trim()) ? `${message} “${stderr.trim()}”` : message;
