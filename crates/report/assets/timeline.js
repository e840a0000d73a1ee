// A bar for each request. Zooming keeps the requests that are in view, and shows their tokens.

const PHASES = {
  "client-wait": ["Client wait", "c6"],
  queue: ["Queue", "c1"],
  unsplit: ["Before the first token, cause unknown", "c3"],
  prefill: ["Prefill", "c0"],
  decode: ["Decode", "c2"],
  opaque: ["In the server, no token seen", "c4"],
};

const startOf = (bar) => bar.phases[0]?.[1] ?? Infinity;
const endOf = (bar) => bar.phases.at(-1)?.[2] ?? -Infinity;

function drawBar(ctx, bar, inks, x, top, height) {
  const dot = uPlot.pxRatio;
  for (const [phase, from, to] of bar.phases) {
    const width = x(to) - x(from);
    ctx.fillStyle = inks[PHASES[phase][1]];
    ctx.fillRect(x(from), top, phase === "client-wait" ? width : Math.max(width, dot / 2), height);
    if (height > 20 * dot && width > ctx.measureText(PHASES[phase][0]).width + 10 * dot && phase !== "decode") {
      Object.assign(ctx, { fillStyle: phase === "prefill" ? "#fff" : "#000", textAlign: "center", textBaseline: "middle" });
      ctx.fillText(PHASES[phase][0], x(from) + width / 2, top + height / 2);
    }
  }
  if (height >= 3 * dot && x(endOf(bar)) - x(bar.ticks[0] / 1e6) > bar.ticks.length * 3 * dot) {
    let micros = 0;
    ctx.fillStyle = inks.ink;
    for (const step of bar.ticks) ctx.fillRect(x((micros += step) / 1e6) - dot / 2, top + height / 2, dot, height / 2);
  }
  if (bar.status === "failed") {
    ctx.fillStyle = inks.c5;
    ctx.fillRect(x(endOf(bar)), top - dot, 5 * dot, height + 2 * dot);
  }
}

function describeBar(bar) {
  const known = (label, value, unit) => (value === null ? [] : [`${label} ${shown(value)}${unit}`]);
  const inferred = (phase) => (bar.is_inferred && ["queue", "prefill"].includes(phase) ? " (inferred)" : "");
  return [
    `Request ${bar.index}, ${bar.status}`,
    [...known("In", bar.input_tokens, " tokens"), ...known("out", bar.output_tokens, "")].join(", "),
    ...bar.phases.map(([phase, from, to]) => `${PHASES[phase][0]}: ${shown((to - from) * 1e3)} ms${inferred(phase)}`),
    [...known("TTFT", bar.ttft_ms, " ms"), ...known("TPOT", bar.tpot_ms, " ms"), ...known("end to end", bar.e2e_ms, " ms")].join(", "),
    bar.error,
  ].filter(Boolean).join("\n");
}

function markSlowest(ctx, plot, bar, x, middle, height) {
  const pad = 2 * uPlot.pxRatio;
  Object.assign(ctx, { strokeStyle: colour("ink"), lineWidth: 1.5 * uPlot.pxRatio, textBaseline: "top" });
  ctx.strokeRect(x(startOf(bar)) - pad, middle - height / 2 - pad, x(endOf(bar)) - x(startOf(bar)) + 2 * pad, height + 2 * pad);
  write(ctx, plot, "slowest", Math.min(x(endOf(bar)), plot.bbox.left + plot.bbox.width) + pad, middle - 6 * uPlot.pxRatio);
}

function timelineChart(figure, { bars, slowest }) {
  // A phase too thin to see would only crowd the legend.
  const shows = (name) => bars.some((bar) => bar.phases.some(([phase, from, to]) => phase === name && to - from > (endOf(bar) - startOf(bar)) / 100));
  const failed = bars.some((bar) => bar.status === "failed") ? [["Failed", "c5"]] : [];
  addLegend(figure, [...Object.keys(PHASES).filter(shows).map((name) => PHASES[name]), ...failed]);
  let visible = bars;
  const view = (from, to) => {
    visible = bars.filter((bar) => startOf(bar) < to && endOf(bar) >= from);
    return { x: [from, to], y: [-0.5, Math.max(visible.length, 1) - 0.5] };
  };
  const draw = (plot) => clipped(plot, (ctx, x, y) => {
    const inks = Object.fromEntries(["ink", "c0", "c1", "c2", "c3", "c4", "c5", "c6"].map((name) => [name, colour(name)]));
    const room = y(1) - y(0);
    const height = Math.min(Math.max(room > 4 * uPlot.pxRatio ? room * 0.75 : room, uPlot.pxRatio), 36 * uPlot.pxRatio);
    visible.forEach((bar, row) => drawBar(ctx, bar, inks, x, y(row) - height / 2, height));
    const row = visible.findIndex((bar) => bar.index === slowest);
    if (row >= 0) markSlowest(ctx, plot, visible[row], x, y(row), height);
  });
  const rows = { size: widthFor(bars.at(-1).index), grid: { show: false }, incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000], space: 24 };
  frame(figure, {
    height: Math.min(Math.max(bars.length * 36 + 62, 150), 440),
    isTime: true,
    view,
    scales: { y: { dir: -1 } },
    axes: [axis("Time, s", { size: 32, space: 64 }), axis("Request", { ...rows, values: (_, splits) => splits.map((row) => visible[row]?.index ?? "") })],
    series: [{ paths: () => null }],
    data: [[timeAxis.whole(), [0, bars.length]]],
    hooks: { draw: [draw] },
    describe: (plot, _, top) => {
      const bar = visible[Math.round(plot.posToVal(top, "y"))];
      return bar && describeBar(bar);
    },
  });
}
