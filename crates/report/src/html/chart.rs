//! Describes a chart for the page's script, which hands it to uPlot.

use serde::Serialize;
use tokentime_summary::Curve;

use crate::page::in_html;

/// As many as `page.css` defines for series.
const COLOURS: usize = 6;

pub(super) const TIME: &str = "Time, s";

#[derive(Default, Serialize)]
pub(super) struct Chart {
    #[serde(skip)]
    pub(super) id: String,
    #[serde(skip)]
    pub(super) title: String,
    #[serde(skip)]
    pub(super) caption: String,
    #[serde(skip)]
    pub(super) is_wide: bool,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) series: Vec<Series>,
    pub(super) limits: Vec<Limit>,
    pub(super) pins: Vec<Pin>,
    pub(super) band: Option<Band>,
}

#[derive(Default, Serialize)]
pub(super) struct Axis {
    /// With its unit.
    pub(super) label: String,
    /// For an axis of categories: the names at 0, 1, 2 and so on.
    pub(super) names: Option<Vec<String>>,
    pub(super) may_be_log: bool,
    /// It is the run's own time, which all such charts of a page zoom together.
    pub(super) is_time: bool,
    /// It need not start at zero.
    pub(super) is_ratio: bool,
    /// Loads are often doubled from point to point, so they get a logarithm sooner.
    pub(super) is_load: bool,
    /// For an axis of dates: its values are the seconds since this many seconds since 1970.
    pub(super) epoch: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Line,
    Steps,
    Dots,
    /// Dots, joined in the order given.
    Path,
    Bars,
}

#[derive(Serialize)]
pub(super) struct Series {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) colour: usize,
    pub(super) points: Curve,
    /// For each point, if they have any.
    pub(super) labels: Vec<String>,
    /// Written beside each point, where there is room.
    pub(super) tags: Vec<String>,
    /// Each is drawn as a whisker between its two ends.
    pub(super) ranges: Vec<[[f64; 2]; 2]>,
}

#[derive(Serialize)]
pub(super) struct Limit {
    pub(super) is_x: bool,
    pub(super) at: f64,
    pub(super) label: String,
}

#[derive(Serialize)]
pub(super) struct Pin {
    pub(super) at: [f64; 2],
    pub(super) label: String,
}

#[derive(Clone, Serialize)]
pub(super) struct Band {
    pub(super) from: f64,
    pub(super) to: f64,
    pub(super) label: &'static str,
}

impl Chart {
    pub(super) fn new(id: &str, title: &str, [x, y]: [&str; 2]) -> Self {
        let axis = |label: &str| Axis {
            label: label.into(),
            may_be_log: label.ends_with(", ms"),
            is_time: label == TIME,
            ..Axis::default()
        };
        Self { id: id.into(), title: title.into(), x: axis(x), y: axis(y), ..Self::default() }
    }

    pub(super) fn caption(self, caption: &str) -> Self {
        Self { caption: caption.into(), ..self }
    }

    /// Adds a series, rounded to seven digits. An empty one is not drawn, but still uses up a colour.
    pub(super) fn with(mut self, name: &str, kind: Kind, points: &[[f64; 2]]) -> Self {
        let points = points
            .iter()
            .map(|point| point.map(|value| format!("{value:.6e}").parse().unwrap_or(value)))
            .collect();
        self.series.push(Series {
            name: name.into(),
            kind,
            colour: self.series.len() % COLOURS,
            points,
            labels: Vec::new(),
            tags: Vec::new(),
            ranges: Vec::new(),
        });
        self
    }

    /// Gives each point of the last series its tooltip, and the text beside it.
    pub(super) fn labelled(mut self, labels: Vec<String>, tags: Vec<String>) -> Self {
        if let Some(series) = self.series.last_mut() {
            (series.labels, series.tags) = (labels, tags);
        }
        self
    }

    pub(super) fn ranged(mut self, ranges: Vec<[[f64; 2]; 2]>) -> Self {
        if let Some(series) = self.series.last_mut() {
            series.ranges = ranges;
        }
        self
    }

    /// `None` if it has nothing to draw.
    pub(super) fn figure(mut self) -> Option<Figure> {
        self.series.retain(|series| !series.points.is_empty());
        if self.series.is_empty() {
            return None;
        }
        Some(Figure::new(&self.id, &self.title, &self.caption, &self, self.is_wide))
    }
}

pub(super) struct Figure {
    pub(super) id: String,
    pub(super) html: String,
}

impl Figure {
    pub(super) fn new(
        id: &str,
        title: &str,
        caption: &str,
        data: &impl Serialize,
        is_wide: bool,
    ) -> Self {
        // With no angle bracket in it, nothing in the data can end its element.
        let data = serde_json::to_string(data).unwrap_or_default().replace('<', "\\u003c");
        let html = format!(
            r#"<figure id="{id}"{}><h3>{}</h3><div class="legend"></div><div class="plot" role="img" aria-label="{1}"></div><figcaption>{}</figcaption><script type="application/json">{data}</script></figure>"#,
            if is_wide { r#" class="wide""# } else { "" },
            in_html(title),
            in_html(caption),
        );
        Self { id: id.into(), html }
    }
}
