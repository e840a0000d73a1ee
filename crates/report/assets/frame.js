// What every chart shares: its axes, legend, tooltip and zoom. Text only ever goes in as text.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const FONT = "12px system-ui, sans-serif";

function shown(value) {
  const digits = Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 };
  return value.toLocaleString("en-US", digits);
}

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function addLegend(figure, entries) {
  for (const [name, ink] of entries) {
    const entry = add(figure.querySelector(".legend"), "span");
    add(entry, "i").style.background = `var(--${ink})`;
    entry.append(name);
  }
}

function axis(label, more) {
  const line = { stroke: () => colour("rule"), width: 1 };
  const values = (_, splits) => splits.map((at) => (at === null ? "" : at.toLocaleString("en-US", { maximumSignificantDigits: 7 })));
  return { label, values, font: FONT, labelFont: FONT, labelSize: 20, stroke: () => colour("muted"), grid: line, ticks: line, ...more };
}

// Of a vertical axis that must show numbers up to this one.
const widthFor = (largest) => Math.max(52, 22 + 7 * shown(Math.round(largest)).length);

// Draws inside the plot's area, in its pixels.
function clipped(plot, draw) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  ctx.font = `${12 * uPlot.pxRatio}px system-ui, sans-serif`;
  ctx.textBaseline = "top";
  draw(ctx, (x) => plot.valToPos(x, "x", true), (y) => plot.valToPos(y, "y", true));
  ctx.restore();
}

// The charts against the run's time share one axis. `end` is set before any is made.
const timeAxis = { end: 0, zooms: [], whole: () => [0, timeAxis.end * 1.01 || 1] };

// It is on the canvas, so that a saved or copied image has it too.
function drawMark(plot, text) {
  clipped(plot, (ctx) => {
    const { left, top, width, height } = plot.bbox;
    const size = Math.min(width / (0.8 * text.length), height / 3);
    Object.assign(ctx, { font: `700 ${size}px system-ui, sans-serif`, fillStyle: `${colour("c6")}40`, textAlign: "center", textBaseline: "middle" });
    ctx.fillText(text, left + width / 2, top + height / 2);
  });
}

// A finger that moves across selects, as the mouse does. One that moves up or down scrolls the page.
function selectByTouch(plot) {
  let start;
  const across = (event) => Math.min(Math.max(event.clientX - plot.over.getBoundingClientRect().left, 0), plot.over.clientWidth);
  const stretch = (event) => ({ left: Math.min(start, across(event)), width: Math.abs(across(event) - start), top: 0, height: plot.over.clientHeight });
  const on = (type, act) => plot.over.addEventListener(type, (event) => event.pointerType === "touch" && act(event));
  on("pointerdown", (event) => (start = across(event)));
  on("pointermove", (event) => plot.setSelect(stretch(event), false));
  on("pointerup", (event) => plot.setSelect(stretch(event)));
  on("pointercancel", () => plot.setSelect({ left: 0, width: 0 }, false));
}

// `chart.view(from, to)` gives the ranges of both axes for that stretch of x, or for all of it.
// `chart.describe(plot, left, top)` gives the text for what is under the pointer, if anything is.
function frame(figure, chart) {
  const [holder, tip] = [figure.querySelector(".plot"), add(figure, "div", "tip")];
  const buttons = add(figure, "div", "buttons");
  const reset = add(buttons, "button", "reset", "Reset zoom");
  add(buttons, "button", "save", "Save image").onclick = () => saveAsImage(figure, plot.ctx.canvas);
  const whole = chart.isTime ? timeAxis.whole() : [];
  let view = chart.view(...whole);
  const show = (...stretch) => {
    view = chart.view(...(stretch.length ? stretch : whole));
    reset.hidden = !stretch.length;
    plot.batch(() => ["x", "y"].forEach((key) => plot.setScale(key, { min: view[key][0], max: view[key][1] })));
    figure.dataset.range = view.x.join(" ");
  };
  const zooms = chart.isTime ? timeAxis.zooms : [];
  zooms.push(show);
  const zoom = (...stretch) => zooms.forEach((each) => each(...stretch));
  const mark = figure.closest("[data-mark]")?.dataset.mark;
  if (mark) figure.querySelector("h3").prepend(Object.assign(document.createElement("mark"), { textContent: mark }), " ");
  const hover = (plot) => {
    const { cursor: { left, top }, over } = plot;
    tip.textContent = left >= 0 ? chart.describe(plot, left, top) ?? "" : "";
    tip.hidden = !tip.textContent;
    const [area, outer] = [over.getBoundingClientRect(), figure.getBoundingClientRect()];
    const x = area.left - outer.left + left;
    tip.style.left = `${Math.max(0, x + tip.offsetWidth + 14 > outer.width ? x - tip.offsetWidth - 14 : x + 14)}px`;
    tip.style.top = `${area.top - outer.top + top + 14}px`;
  };
  const select = ({ select: { left, width } }) => {
    if (width > 4) zoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
    plot.setSelect({ left: 0, width: 0 }, false);
  };
  const scale = (key, more) => ({ time: false, range: () => view[key], ...more });
  const plot = new uPlot({
    mode: 2,
    width: holder.clientWidth,
    height: chart.height,
    padding: [10, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, dataIdx: () => null, drag: { x: true, y: false, setScale: false }, bind: { dblclick: () => () => zoom() } },
    scales: { x: scale("x", chart.scales?.x), y: scale("y", chart.scales?.y) },
    axes: chart.axes,
    series: [{}, ...chart.series.map((one) => ({ facets: [{ scale: "x" }, { scale: "y" }], ...one }))],
    hooks: { setCursor: [hover], setSelect: [select], drawAxes: [(plot) => mark && drawMark(plot, mark)], ...chart.hooks },
  }, [null, ...chart.data], holder);
  selectByTouch(plot);
  reset.onclick = () => zoom();
  tip.hidden = reset.hidden = true;
  figure.dataset.range = view.x.join(" ");
  new ResizeObserver(() => plot.setSize({ width: holder.clientWidth, height: chart.height })).observe(holder);
  // A canvas keeps the colours that it was drawn in.
  for (const query of ["(prefers-color-scheme: dark)", "print"]) matchMedia(query).addEventListener("change", () => plot.redraw(true, true));
}
