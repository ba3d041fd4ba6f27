// Numbers, sizes and times as text. What is not known is a dash.

const UNKNOWN = "–";

export function number(value, digits = 0) {
  return value == null ? UNKNOWN : value.toLocaleString("en", { maximumFractionDigits: digits });
}

export function counted(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function bytes(value) {
  if (value == null) return UNKNOWN;
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(value || 1) / 3)));
  return `${number(value / 1000 ** power, power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(ms) {
  const units = [[86_400_000, "day"], [3_600_000, "hour"], [60_000, "minute"], [1000, "second"]];
  const [size, unit] = units.find(([each]) => ms >= 2 * each || ms === each) ?? units.at(-1);
  return counted(Math.floor(ms / size), unit);
}

export function clock(ms) {
  return new Date(ms).toLocaleTimeString("en-GB");
}

/** In the browser's zone. A producer may have given any number at all. */
export function moment(ms) {
  const date = new Date(ms);
  if (ms < 0 || Number.isNaN(date.getTime())) return ms === -1 ? "no time" : `${ms} ms`;
  return `${date.toLocaleDateString("sv")} ${clock(ms)}.${String(ms % 1000).padStart(3, "0")}`;
}

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

/** Kafka's "PreparingRebalance" as "Preparing rebalance". */
export function spaced(name) {
  return name.replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
}

/** Partitions, given as [topic, number], with each topic named once. */
export function partitionList(partitions) {
  return [...Map.groupBy(partitions, ([topic]) => topic)]
    .map(([topic, pairs]) => `${topic} (${pairs.map((pair) => pair[1]).join(", ")})`)
    .join(", ");
}
