// Numbers, times and codes, in words.

/** @param {string} code Such as `timed_out`. */
export const words = (code) => sentence(code.replaceAll("_", " "));

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(number: number, noun: string, plural?: string) => string} */
export const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString()} ${number === 1 ? noun : plural}`;

/** @param {number} usd */
export const dollars = (usd) => `$${usd.toFixed(usd > 0 && usd < 0.1 ? 4 : 2)}`;

/** @param {number} millis */
export function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  if (minutes) return `${minutes} min ${seconds % 60} s`;
  return seconds >= 10 ? `${seconds} s` : `${(Math.max(millis, 0) / 1000).toFixed(1)} s`;
}

const relative = new Intl.RelativeTimeFormat("en");
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86_400_000], ["hour", 3_600_000], ["minute", 60_000]];

/** @param {number} time */
export function fromNow(time) {
  const ahead = time - Date.now();
  const unit = UNITS.find(([, millis]) => Math.abs(ahead) >= millis);
  if (unit) return relative.format(Math.round(ahead / unit[1]), unit[0]);
  return ahead > 5000 ? "in under a minute" : "just now";
}

/** @param {unknown} value */
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
