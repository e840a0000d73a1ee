//! The objectives that a run is judged by. A stored run can be judged by others.

use tokentime_record::{Manifest, Slo, SloMetric, Statistic};
use tokentime_summary::Summary;

use crate::Result;
use crate::settings::{number, parse, share, value};

crate::settings! {
    pub struct Objectives under "Objectives" {
        /// A limit for each request, counted from when it was due, such as ttft=200ms; repeatable.
        /// Names: ttft, first_answer, e2e, tpot, itl (the longest gap). Or a limit on a statistic, as in ttft:p99=1.5s or tpot:mean=60ms
        slo: Vec<Slo> = value("NAME=TIME", parse_slo, Slo::to_string).comma_separated();
        /// Exit with 1 unless this share of requests, such as 99%, meets every ‹slo›, and the server keeps up
        fail_under: Option<f64> = share();
        /// What the deployment costs, to get the cost of a million tokens
        price_per_hour: Option<f64> = number("PRICE", 0.0, 1e12);
    }
}

impl Objectives {
    /// Puts what was given in the place of what a stored run has.
    pub fn apply(&self, run: &mut Manifest) -> Result<()> {
        if !self.slo.is_empty() {
            run.slos = self.slo.clone();
        }
        run.attainment = self.fail_under.or(run.attainment);
        run.price_per_hour = self.price_per_hour.or(run.price_per_hour);
        self.check(&run.all_slos())
    }

    pub(crate) fn check(&self, slos: &[Slo]) -> Result<()> {
        if self.fail_under.is_some() && slos.is_empty() {
            return Err("‹fail_under› needs an objective; add one such as ‹slo=ttft=200ms›".into());
        }
        Ok(())
    }

    /// Why the gate failed, if there is one and it did.
    pub fn failure(&self, summary: &Summary) -> Option<String> {
        self.fail_under?;
        tokentime_report::why_unmet(summary.slo.as_ref()?)
    }
}

pub fn parse_slo(text: &str) -> std::result::Result<Slo, String> {
    let (name, limit) = text.rsplit_once(['=', ':']).ok_or("write it like ttft=200ms")?;
    let name = name.trim().to_lowercase().replace('-', "_");
    let (name, statistic) = match name.split_once(':') {
        Some((name, statistic)) => (name.trim(), Some(statistic.trim().parse::<Statistic>()?)),
        None => (name.as_str(), None),
    };
    let metric: SloMetric = serde_json::from_value(name.into()).map_err(|_| {
        "the names are ttft, first_answer, e2e, tpot and itl; a statistic follows a colon, as in ttft:p99=1.5s"
    })?;
    // Other tools read a bare number as milliseconds, and our other settings as seconds.
    if limit.trim().parse::<f64>().is_ok() {
        return Err(format!("give the limit a unit, such as {}ms", limit.trim()));
    }
    if let (SloMetric::Itl, Some(Statistic::Percentile(percent))) = (metric, statistic)
        && ![50.0, 90.0, 95.0, 99.0].contains(&percent)
    {
        return Err("the statistics of itl are mean, p50, p90, p95 and p99".into());
    }
    Ok(Slo { metric, statistic, limit: parse::positive_span(limit)? })
}
