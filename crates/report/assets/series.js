// Charts of lines, steps, dots and bars, from the description that the page carries.

const DASHES = [[], [7, 4], [2, 3], [9, 3, 2, 3]];
const LOG_FROM = 200;
const LOAD_LOG_FROM = 12;
const DAY = 86400;
const REACH = 40;

// From zero, unless the values are so far apart, or are ratios, that a logarithm shows them better.
function extent(values, spec) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (spec.names) return { range: [-0.6, spec.names.length - 0.4] };
  if (spec.epoch !== null) return { range: [low - ((high - low) * 0.05 || 1), high + ((high - low) * 0.05 || 1)] };
  if (spec.is_ratio && low > 0 && high / low > 4) return { range: [low / 1.2, high * 1.2], isLog: true };
  if (spec.is_ratio) return { range: [low - 0.05 * high, high * 1.05] };
  if (spec.is_load && low > 0 && high / low > LOAD_LOG_FROM) return { range: [low / 1.2, high * 1.2], isLog: true };
  // A search's points may all lie close together.
  if (spec.is_load && low < high && low > high / 2) return { range: [low - (high - low) / 4, high + (high - low) / 4] };
  if (spec.may_be_log && low > 0 && high / low > LOG_FROM) return { range: [low / 1.3, high * 1.3], isLog: true };
  return { range: [0, high * 1.06 || 1] };
}

// Powers of ten, and their doubles and halves where there is room.
function logTicks(_, __, low, high) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const steps = last - first > 4 ? [1] : last - first > 1 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 6, 8];
  const ticks = Array.from({ length: last - first + 1 }, (_, at) => steps.map((step) => step * 10 ** (first + at))).flat();
  const inside = ticks.filter((tick) => tick >= low && tick <= high);
  return inside.length > 1 ? inside : [low, high].map((end) => Number(end.toPrecision(3)));
}

const dateOf = (spec, at) => new Date((spec.epoch + at) * 1000).toISOString().replace("T", " ");

// The day, the minute or the second, as the stretch of time needs.
function dates(spec, splits) {
  const span = splits.at(-1) - splits[0];
  const [from, to] = span > 10 * DAY ? [0, 10] : span > DAY / 2 ? [5, 16] : [11, 19];
  return splits.map((at) => dateOf(spec, at).slice(from, to));
}

function scaleAxis(spec, isLog, more) {
  const names = spec.names && { splits: () => spec.names.map((_, at) => at), values: () => spec.names, grid: { show: false } };
  const times = spec.epoch !== null && { space: 96, values: (_, splits) => dates(spec, splits) };
  return axis(spec.label + (isLog ? ", log scale" : ""), { ...more, ...names, ...times, ...(isLog && { splits: logTicks, filter: (_, splits) => splits }) });
}

function drawn(one) {
  const stroke = () => colour(`c${one.colour}`);
  const dash = DASHES[one.colour % DASHES.length].map((length) => length * uPlot.pxRatio);
  const many = one.points.length > 300;
  const dots = { stroke, fill: () => stroke() + (many ? "99" : ""), width: 0, points: { size: many ? 4 : 7, width: 0 }, paths: uPlot.paths.points() };
  const line = { stroke, dash, width: 2, paths: uPlot.paths.linear() };
  return {
    line: one.points.length > 1 ? [line] : [dots],
    steps: [{ ...line, paths: uPlot.paths.stepped({ align: 1 }) }],
    dots: [dots],
    // A sweep turns back on itself past saturation, which a line of sorted points cannot.
    path: [dots],
    bars: [{ stroke, fill: stroke, width: 0, paths: uPlot.paths.bars({ size: [0.6, 70] }) }],
  }[one.kind];
}

function drawBand(plot, band) {
  clipped(plot, (ctx, x) => {
    ctx.fillStyle = `${colour("c6")}22`;
    ctx.fillRect(x(band.from), plot.bbox.top, x(band.to) - x(band.from), plot.bbox.height);
  });
}

function write(ctx, plot, text, x, y) {
  const gap = 6 * uPlot.pxRatio;
  const fits = x + gap + ctx.measureText(text).width < plot.bbox.left + plot.bbox.width;
  Object.assign(ctx, { textAlign: fits ? "left" : "right", lineWidth: 4 * uPlot.pxRatio, strokeStyle: colour("paper"), fillStyle: colour("ink") });
  ctx.setLineDash([]);
  const at = [x + (fits ? gap : -gap), Math.min(Math.max(y, plot.bbox.top + 2), plot.bbox.top + plot.bbox.height - 14 * uPlot.pxRatio)];
  ctx.strokeText(text, ...at);
  ctx.fillText(text, ...at);
}

function stroke(ctx, ink, dash, points) {
  Object.assign(ctx, { strokeStyle: colour(ink), lineWidth: 2 * uPlot.pxRatio });
  ctx.setLineDash(dash.map((length) => length * uPlot.pxRatio));
  ctx.beginPath();
  points.forEach((point) => ctx.lineTo(...point));
  ctx.stroke();
}

function drawMarks(plot, spec) {
  const { left, top, width, height } = plot.bbox;
  clipped(plot, (ctx, x, y) => {
    for (const one of spec.series.filter((one) => one.kind === "path")) {
      stroke(ctx, `c${one.colour}`, DASHES[one.colour % DASHES.length], one.points.map(([a, b]) => [x(a), y(b)]));
    }
    for (const one of spec.series) {
      for (const [from, to] of one.ranges.map((ends) => ends.map(([a, b]) => [x(a), y(b)]))) {
        const [across, up] = from[1] === to[1] ? [0, 4 * uPlot.pxRatio] : [4 * uPlot.pxRatio, 0];
        const cap = ([a, b]) => [[a - across, b - up], [a + across, b + up]];
        [[from, to], cap(from), cap(to)].forEach((line) => stroke(ctx, `c${one.colour}`, [], line));
      }
    }
    for (const limit of spec.limits) {
      const ends = limit.is_x ? [[x(limit.at), top + height], [x(limit.at), top]] : [[left, y(limit.at)], [left + width, y(limit.at)]];
      stroke(ctx, "c5", [4, 4], ends);
      write(ctx, plot, limit.label, ends[0][0], ends[0][1] - 16 * uPlot.pxRatio);
    }
    const taken = [];
    for (const { at: [a, b], label } of spec.pins) {
      Object.assign(ctx, { strokeStyle: colour("ink"), lineWidth: 1.5 * uPlot.pxRatio });
      ctx.setLineDash([]);
      ctx.beginPath();
      ctx.arc(x(a), y(b), 8 * uPlot.pxRatio, 0, 2 * Math.PI);
      ctx.stroke();
      const [line, room] = [14 * uPlot.pxRatio, ctx.measureText(label).width + 12 * uPlot.pxRatio];
      let row = y(b) - 24 * uPlot.pxRatio;
      while (taken.some(([across, down]) => Math.abs(across - x(a)) < room && Math.abs(down - row) < line)) row -= line;
      taken.push([x(a), row]);
      write(ctx, plot, label, x(a), row);
    }
    for (const one of spec.series) {
      one.tags.forEach((tag, at) => {
        const [across, level] = [x(one.points[at][0]), y(one.points[at][1])];
        const [line, room] = [14 * uPlot.pxRatio, ctx.measureText(tag).width + 14 * uPlot.pxRatio];
        const isFree = (row) => row > top && row < top + height - line && !taken.some(([a, b]) => Math.abs(a - across) < room && Math.abs(b - row) < line);
        const row = [level + line / 4, level - line * 1.2, level + line * 1.3].find(isFree);
        if (!tag || row === undefined) return;
        taken.push([across, row]);
        write(ctx, plot, tag, across, row);
      });
    }
  });
}

function nearest(plot, spec, left, top) {
  let [best, least] = [null, REACH];
  for (const one of spec.series) {
    one.points.forEach(([x, y], at) => {
      const [across, up] = [plot.valToPos(x, "x") - left, plot.valToPos(y, "y") - top];
      const distance = Math.hypot(across, one.kind === "bars" ? 0 : up / 4);
      if (distance < least) [best, least] = [{ one, x, y, at }, distance];
    });
  }
  const value = (own, at) => own.names?.[at] ?? `${own.label}: ${own.epoch === null ? shown(at) : dateOf(own, at).slice(0, 19)}`;
  return best && [best.one.name, best.one.labels[best.at], value(spec.x, best.x), value(spec.y, best.y)].filter(Boolean).join("\n");
}

function seriesChart(figure, spec) {
  const points = spec.series.flatMap((one) => [...one.points, ...one.ranges.flat()]);
  const limits = (isX) => spec.limits.filter((limit) => limit.is_x === isX).map((limit) => limit.at);
  const x = extent([...points.map((point) => point[0]), ...limits(true), ...(spec.band ? [spec.band.from, spec.band.to] : [])], spec.x);
  const y = extent([...points.map((point) => point[1]), ...limits(false)], spec.y);
  const parts = spec.series.flatMap((one) => drawn(one).map((series) => ({ series, one })));
  const named = spec.series.filter((one) => one.name).map((one) => [one.name, `c${one.colour}`]);
  addLegend(figure, [...named, ...(spec.band ? [[spec.band.label, "rule"]] : [])]);
  const scale = (own) => (own.isLog ? { distr: 3 } : {});
  frame(figure, {
    height: 260,
    isTime: spec.x.is_time,
    view: (from, to) => ({ x: from === undefined ? x.range : [from, to], y: y.range }),
    scales: { x: scale(x), y: { ...scale(y), dir: spec.y.names ? -1 : 1 } },
    axes: [scaleAxis(spec.x, x.isLog, { size: 32, space: 64 }), scaleAxis(spec.y, y.isLog, { size: spec.y.names ? Math.max(124, 22 + 6.5 * Math.max(...spec.y.names.flatMap((name) => name.split("\n")).map((line) => line.length))) : widthFor(y.range[1]) })],
    series: parts.map((part) => part.series),
    data: parts.map(({ one }) => [0, 1].map((side) => one.points.map((point) => point[side]))),
    hooks: { drawClear: [(plot) => spec.band && drawBand(plot, spec.band)], draw: [(plot) => drawMarks(plot, spec)] },
    describe: (plot, left, top) => nearest(plot, spec, left, top),
  });
}
