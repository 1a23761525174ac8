"use strict";
// Numbers, amounts and times for people. Each gives a dash for what is not known.

const known = (format) => (value, ...rest) => (value == null ? "–" : format(value, ...rest));
const sum = (values) => values.reduce((total, value) => total + value, 0);

// Names are users' own, so a lookup must not find `constructor` on the prototype.
const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);

const plain = (text) =>
  String(text).replace(
    /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const number = known((value) => (Math.abs(value) >= 100 ? WHOLE : SMALL).format(value));
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
// Only all is 100%, and only nothing is 0%.
const percent = known((ratio) => (ratio > 0 && ratio < 0.1) || (ratio > 0.99 && ratio < 1)
  ? `${(Math.min(Math.max(ratio, 0.001), 0.999) * 100).toFixed(1)}%` : `${(ratio * 100).toFixed(0)}%`);

const SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
const duration = known((ms) => {
  if (ms <= 0) return "0s";
  if (ms < SECOND) return `${Math.round(ms)}ms`;
  if (ms < MINUTE) return `${Math.floor(ms / 100) / 10}s`;
  const units = [["d", DAY], ["h", HOUR], ["m", MINUTE], ["s", SECOND]];
  const index = units.findIndex(([, size]) => ms >= size);
  const [[unit, size], [nextUnit, nextSize]] = units.slice(index);
  const rest = Math.floor((ms % size) / nextSize);
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
});

// Memory and disk are counted in bytes, and shown in GiB.
const unitOf = (resource) => (/memory|storage|hugepages|disk/.test(resource) ? 2 ** 30 : 1);
const shortName = (resource) =>
  (resource ?? "resource").replace(/.*\/(?=.)/, "").replace(/^[cg]pu$/, (name) => name.toUpperCase());
const labelOf = (resource) => shortName(resource) + (unitOf(resource) > 1 ? " GiB" : "");
const amount = known((value, resource) => number(value / unitOf(resource)));
const hours = known((seconds, resource) => amount(seconds / 3600, resource));

// `CohortReclamation` reads as `Cohort reclamation`.
const words = known((name) => name.replace(/(?<=[a-z])[A-Z]/g, (char) => ` ${char.toLowerCase()}`));
const utc = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");
