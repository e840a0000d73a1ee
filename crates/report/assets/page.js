// Brings the page to life.

for (const figure of document.querySelectorAll("figure:has(> script)")) {
  const spec = JSON.parse(figure.querySelector("script").textContent);
  (spec.bars ? timelineChart : spec.lanes ? sessionsChart : seriesChart)(figure, spec);
}

// In a notebook's frame a link is taken as one to the notebook, and would load that instead.
for (const link of location.protocol === "about:" ? document.querySelectorAll(".finding a") : []) {
  link.onclick = (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  };
}
