// Brings the page to life.

const charts = [...document.querySelectorAll("figure:has(> script)")].map((figure) => [figure, JSON.parse(figure.querySelector("script").textContent)]);
const endsOf = (spec) => spec.bars?.map(endOf) ?? spec.lanes?.map(endOfLane) ?? (spec.x.is_time ? spec.series.flatMap((one) => one.points.map(([at]) => at)) : []);
timeAxis.end = charts.flatMap(([, spec]) => endsOf(spec)).reduce((latest, end) => Math.max(latest, end), 0);
for (const [figure, spec] of charts) (spec.bars ? timelineChart : spec.lanes ? sessionsChart : seriesChart)(figure, spec);

// In a notebook's frame a link is taken as one to the notebook, and would load that instead.
for (const link of location.protocol === "about:" ? document.querySelectorAll(".finding a") : []) {
  link.onclick = (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  };
}

// A flag is one word, though a browser would break it at its hyphens.
for (const element of document.querySelectorAll("p, dd, .finding")) {
  for (const node of [...element.childNodes].filter((own) => own.data?.includes("--"))) {
    const asFlag = (textContent) => Object.assign(document.createElement("span"), { className: "flag", textContent });
    node.replaceWith(...node.data.split(/(--[a-z][a-z-]+)/).map((part, at) => (at % 2 ? asFlag(part) : part)));
  }
}
