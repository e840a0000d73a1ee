// A row for each session or subagent. The gaps between its requests are the client's own pauses.

const SESSION_PARTS = {
  waiting: ["Waiting", "c1"],
  prefill: ["Prefill", "c0"],
  miss: ["Prefill after a cache miss", "c5"],
  decoding: ["Decoding", "c2"],
  unsplit: ["In the server", "c4"],
  pauses: ["Pause", "c6"],
};

const partOf = ([part, , , isMiss]) => (isMiss ? "miss" : part);
const endOfLane = (lane) => lane.spans.at(-1)[2];
const laneName = (lane) => (lane.subagent ? `${lane.session}.${lane.subagent}` : `${lane.session}`);

function describeLane(lane) {
  const times = Object.entries(lane.time_ms).filter(([, ms]) => ms !== null);
  return [
    lane.subagent ? `Subagent ${lane.subagent} of session ${lane.session}` : `Session ${lane.session}`,
    `Requests: ${lane.requests}` + (lane.misses ? `; cache misses: ${lane.misses}` : "") + (lane.has_failed ? "; one failed" : ""),
    ...(lane.subagent ? [] : times.map(([part, ms]) => `${SESSION_PARTS[part][0]}: ${shown(ms / 1e3)} s`)),
  ].join("\n");
}

function drawLane(ctx, lane, inks, x, middle, height) {
  const [start, end] = [lane.spans[0][1], lane.spans.at(-1)[2]];
  ctx.fillStyle = inks.pauses;
  ctx.fillRect(x(start), middle - uPlot.pxRatio / 2, x(end) - x(start), uPlot.pxRatio);
  for (const span of lane.spans) {
    ctx.fillStyle = inks[partOf(span)];
    ctx.fillRect(x(span[1]), middle - height / 2, x(span[2]) - x(span[1]), height);
  }
}

function sessionsChart(figure, { lanes }) {
  const parts = new Set(["pauses", ...lanes.flatMap((lane) => lane.spans.map(partOf))]);
  addLegend(figure, Object.keys(SESSION_PARTS).filter((part) => parts.has(part)).map((part) => SESSION_PARTS[part]));
  const draw = (plot) => clipped(plot, (ctx, x, y) => {
    const inks = Object.fromEntries(Object.entries(SESSION_PARTS).map(([part, [, ink]]) => [part, colour(ink)]));
    const height = Math.min(Math.max((y(1) - y(0)) * 0.7, uPlot.pxRatio), 24 * uPlot.pxRatio);
    lanes.forEach((lane, row) => drawLane(ctx, lane, inks, x, y(row), height));
  });
  const rows = { size: widthFor(lanes.at(-1).session * 100), grid: { show: false }, incrs: [1, 2, 5, 10, 20, 50], space: 20 };
  frame(figure, {
    height: Math.min(Math.max(lanes.length * 24 + 62, 150), 520),
    isTime: true,
    view: (from, to) => ({ x: [from, to], y: [-0.5, lanes.length - 0.5] }),
    scales: { y: { dir: -1 } },
    axes: [axis("Time, s", { size: 32, space: 64 }), axis("Session", { ...rows, values: (_, splits) => splits.map((row) => (lanes[row] ? laneName(lanes[row]) : "")) })],
    series: [{ paths: () => null }],
    data: [[timeAxis.whole(), [0, lanes.length]]],
    hooks: { draw: [draw] },
    describe: (plot, _, top) => {
      const lane = lanes[Math.round(plot.posToVal(top, "y"))];
      return lane && describeLane(lane);
    },
  });
}
