// SVG charts that fill their card's width and show their values under the pointer.

const TIME_STEPS = [
  1, 2, 5, 10, 20, 50, 100, 200, 500,
  ...[1, 2, 5, 10, 15, 30].flatMap((n) => [n * SECOND, n * MINUTE]),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14, 30, 60, 90, 180, 365, 1825].map((n) => n * DAY),
].sort((a, b) => a - b);
const WAIT_TICKS = [1, 10, 100, SECOND, 10 * SECOND, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY];

// A simulation's clock starts near zero, and dates in 1970 would say nothing.
const isDate = (time) => time > 1000 * DAY;

function multiples(step, from, to) {
  const first = Math.ceil(from / step), last = Math.floor(to / step + 1e-9);
  return Array.from({ length: Math.max(0, last - first + 1) }, (_, i) => (first + i) * step);
}

function valueTicks(highest) {
  const rough = (highest || 1) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough);
  return multiples(step, 0, Math.ceil((highest || 1) / step - 1e-9) * step);
}

function timeTicks(start, end, most) {
  const step = TIME_STEPS.find((size) => (end - start) / size <= most + 1) ?? (end - start) / most;
  const dated = isDate(start) && step >= SECOND;
  if (!dated) return multiples(step, 0, end - start).map((t) => [start + t, t ? duration(t) : "0"]);
  const [from, to] = step >= DAY ? [0, 10] : end - start > DAY ? [5, 16] : [11, step >= MINUTE ? 16 : 19];
  return multiples(step, start, end).map((time) => [time, utc(time).slice(from, to)]);
}

// `marks` draws with the scales x and y. `readout` gives the lines to show at a value of x.
function plot({ label, height, from, to, xTicks, yTicks, yText, marks, readout }) {
  const box = h("div", { class: "chart", style: { height: `${height}px` } });
  function draw(width) {
    const left = 12 + 7 * Math.max(...yTicks.map((tick) => yText(tick).length));
    const [right, top, bottom] = [width - 12, 8, height - 22];
    const x = (value) => +(left + ((right - left) * (value - from)) / (to - from)).toFixed(1);
    const y = (value) => +(bottom - ((bottom - top) * value) / yTicks.at(-1)).toFixed(1);
    const cursor = svg("line", { class: "cursor", y1: top, y2: bottom, visibility: "hidden" });
    const tip = h("div", { class: "readout", hidden: true });
    const point = (at) => {
      tip.hidden = at == null;
      cursor.setAttribute("visibility", at == null ? "hidden" : "visible");
      if (at == null) return;
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, at);
      fill(tip, readout(from + ((to - from) * (at - left)) / (right - left)).map((line) => h("p", {}, line)));
      const beside = at < width / 2 ? at + 12 : at - 12 - tip.offsetWidth;
      tip.style.left = `${Math.max(0, Math.min(beside, width - tip.offsetWidth))}px`;
    };
    box.onpointerleave = () => point(null);
    box.onpointermove = (event) =>
      point(Math.max(left, Math.min(right, event.clientX - box.getBoundingClientRect().left)));
    let taken = 0;
    // A label keeps inside the chart, and gives way to the one before it.
    const xLabel = ([value, text]) => {
      const half = 3.3 * text.length, middle = Math.max(half, Math.min(x(value), width - half));
      if (middle - half < taken) return null;
      taken = middle + half + 6;
      return svg("text", { x: middle, y: height - 6, "text-anchor": "middle" }, text);
    };
    fill(box, svg("svg", { width, height, role: "img", "aria-label": plain(label) },
      yTicks.map((tick) => [
        svg("line", { class: "rule", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, yText(tick)),
      ]),
      xTicks(Math.max(2, Math.floor(width / 100))).map(xLabel), marks(x, y), cursor,
    ), tip);
  }
  new ResizeObserver(() => draw(box.clientWidth)).observe(box);
  return box;
}

const stroke = (d, layer) =>
  svg("path", { d, style: {
    fill: "none", stroke: color(layer.color), strokeWidth: layer.dashed ? 1.25 : 1.75,
    strokeLinejoin: "round", strokeDasharray: layer.dashed ? "5 4" : layer.dashes ?? "none",
  } });

const stripes = () =>
  svg("pattern", { id: "stripes", width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" },
    svg("rect", { width: 1.5, height: 5, style: { fill: color("card") } }));

// A layer has a `name`, a `color`, `boundaries` and the `values` between them. It is a line, or
// with `area` it is stacked on the layer `on`, if any.
function timeChart(label, layers, height = 220) {
  const from = Math.min(...layers.map((layer) => layer.boundaries[0]));
  const to = Math.max(...layers.map((layer) => layer.boundaries.at(-1)));
  if (!(to > from)) return empty("No time has passed yet.");
  const tops = (layer) => layer.values.map((value, i) => value + (layer.on?.values[i] ?? 0));
  const mark = (layer, x, y) => {
    const steps = (values) =>
      values.flatMap((value, i) => [i, i + 1].map((at) => `${x(layer.boundaries[at])} ${y(value)}`));
    const outline = `M${steps(tops(layer)).join("L")}`;
    if (!layer.area) return stroke(outline, layer);
    const floor = steps(layer.on?.values ?? layer.values.map(() => 0)).reverse().join("L");
    const d = `${outline}L${floor}Z`;
    return [
      svg("path", { d, style: { fill: color(layer.color), opacity: 0.8 } }),
      layer.color === "borrowed" && [stripes(), svg("path", { d, fill: "url(#stripes)" })],
    ];
  };
  const valueAt = (layer, time) =>
    time > layer.boundaries.at(-1) ? null
      : layer.values[Math.max(0, layer.boundaries.findIndex((boundary) => boundary >= time) - 1)];
  return [plot({
    label, height, from, to,
    xTicks: (most) => timeTicks(from, to, most),
    yTicks: valueTicks(Math.max(...layers.flatMap(tops))),
    yText: number,
    marks: (x, y) => layers.filter((layer) => layer.values.length).map((layer) => mark(layer, x, y)),
    readout: (time) => [
      isDate(from) ? `${utc(time)} UTC` : `After ${duration(time - from)}`,
      ...layers.map((layer) => [keyOf(layer), `${layer.name}: ${number(valueAt(layer, time))}`]),
    ],
  }), layers.length > 1 && legend(layers)];
}

// A curve has a `name`, a `lineStyle`, and the `waits` of the workloads that `started` at the
// percentiles 1 to 100. Those that are `unstarted` keep it from reaching 100%.
function waitChart(label, allCurves, height = 220) {
  const total = (curve) => curve.started + curve.unstarted;
  const curves = allCurves.filter(total), waits = curves.flatMap((curve) => curve.waits);
  if (!curves.length) return empty("No wait was measured.");
  if (!waits.length) return empty("No workload has been admitted.");
  const share = (curve, percentile) => (percentile * curve.started) / total(curve);
  const caption = (curve) => `${curve.name}: ${number(curve.started)} of ${number(total(curve))} started`;
  const shortest = Math.min(...waits.filter((wait) => wait > 0), SECOND * 10);
  const first = WAIT_TICKS.findLast((tick) => tick <= shortest);
  // The axis is logarithmic, so no wait at all gets a place of its own on the left.
  const from = Math.log10(first) - 0.7;
  const place = (wait) => (wait ? Math.log10(wait) : from);
  const to = Math.max(place(Math.max(...waits)), from + 2);
  const ticks = [[from, "0"], ...WAIT_TICKS.map((tick) => [place(tick), duration(tick)])]
    .filter(([at]) => at >= from && at <= to);
  const path = (curve, x, y) =>
    `M${x(from)} ${y(0)}${curve.waits.map((wait, i) => `H${x(place(wait))}V${y(share(curve, i + 1))}`).join("")}H${x(to)}`;
  return [plot({
    label, height, from, to,
    xTicks: (most) => ticks.filter((_, i) => i % Math.ceil(ticks.length / (most * 2.5)) === 0),
    yTicks: [0, 25, 50, 75, 100],
    yText: (tick) => `${tick}%`,
    marks: (x, y) => curves.map((curve) => stroke(path(curve, x, y), curve)),
    readout: (at) => [
      `Admitted within ${duration(at > from ? 10 ** at : 0)}`,
      ...curves.map((curve) => [
        keyOf(curve), `${curve.name}: ${percent(share(curve, curve.waits.filter((wait) => place(wait) <= at + 1e-9).length) / 100)}`,
      ]),
    ],
  }), legend(curves.map((curve) => ({ ...curve, name: caption(curve) })))];
}
