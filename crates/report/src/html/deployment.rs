//! Draws a deployment as its pools or ranks, with the limit marked.

use tokentime_analysis::ServerView;
use tokentime_infer::{Basis, Kind, LimitKind};
use tokentime_model::Model;
use tokentime_record::Pool;
use tokentime_summary::Summary;

use crate::format::{counted, joined};
use crate::text::waited_for;

/// More are counted, and not drawn.
const MAX_DRAWN: u64 = 16;

/// Engines with one job.
struct Engines {
    title: &'static str,
    /// What one of them is called.
    noun: &'static str,
    count: Option<u64>,
    crowded: Option<u64>,
    gauges: Option<String>,
}

impl Engines {
    fn new(title: &'static str, noun: &'static str, count: Option<u64>) -> Self {
        Self { title, noun, count, crowded: None, gauges: None }
    }

    fn html(&self, limit: Option<&str>) -> String {
        let one = |number| {
            format!(
                r#"<span class="{}">{} {number}</span>"#,
                class_of(self.crowded == Some(number)),
                self.noun
            )
        };
        let drawn = String::from_iter((0..self.count.unwrap_or(0).min(MAX_DRAWN)).map(one));
        let count = self.count.map_or(Some("how many is not known".into()), |count| {
            (count > MAX_DRAWN).then(|| counted(count, self.noun))
        });
        let joining = if self.noun == "rank" { " lockstep" } else { "" };
        let notes = joined([count, self.gauges.clone()], "; ");
        stage(
            "pool",
            &format!(
                r#"<b>{}</b><div class="engines{joining}">{drawn}</div><small>{notes}</small>"#,
                self.title
            ),
            limit,
        )
    }
}

fn class_of(is_limit: bool) -> &'static str {
    if is_limit { "limit" } else { "" }
}

fn stage(class: &str, html: &str, limit: Option<&str>) -> String {
    let text = limit.map(|what| format!("<strong>Limit: {what}</strong>")).unwrap_or_default();
    format!(r#"<div class="{class} {}">{html}{text}</div>"#, class_of(limit.is_some()))
}

#[derive(PartialEq)]
enum Place {
    FrontEnd,
    Prefill,
    Transfer,
    Decode,
}

fn draw(prefill: Option<Engines>, decode: &Engines, limit: Option<(Place, String)>) -> String {
    let at = |place| limit.as_ref().filter(|(own, _)| *own == place).map(|(_, what)| what.as_str());
    let transfer = stage("link", "<small>KV transfer</small>", at(Place::Transfer));
    let prefill = prefill.map(|pool| pool.html(at(Place::Prefill)) + &transfer).unwrap_or_default();
    let front_end = stage("link", "<small>Requests</small>", at(Place::FrontEnd));
    format!(
        r#"<div class="deployment">{front_end}{prefill}{}</div>"#,
        decode.html(at(Place::Decode))
    )
}

/// Nothing, for one engine with no limit.
pub(super) fn of_run(summary: &Summary) -> String {
    let (topology, limit) = (&summary.deployment.topology, summary.deployment.limit);
    let count = topology.engines.map(u64::from);
    let decode = match topology.kind {
        Kind::Single | Kind::Unknown if limit.is_none() && count <= Some(1) => {
            return String::new();
        }
        Kind::Split => Engines::new("Decode pool", "engine", count),
        Kind::Lockstep => Engines::new("Ranks in lockstep", "rank", count),
        Kind::Replicas => Engines::new("Replicas", "replica", count),
        Kind::Single | Kind::Unknown => Engines::new("The server", "engine", count),
    };
    let crowded =
        summary.deployment.crowding.filter(|_| limit.is_some()).map(|own| own.engine as u64);
    let decode = Engines { crowded, gauges: summary.server.as_ref().and_then(gauges), ..decode };
    let prefill = Engines::new("Prefill pool", "engine", topology.prefill_engines.map(u64::from));
    let prefill = Engines { gauges: summary.prefill_server.as_ref().and_then(gauges), ..prefill };
    let limit = limit.map(|limit| {
        let place = match (limit.kind, limit.pool) {
            (LimitKind::FrontEnd, _) => Place::FrontEnd,
            (LimitKind::KvTransfer, _) => Place::Transfer,
            (_, Some(Pool::Prefill)) => Place::Prefill,
            _ => Place::Decode,
        };
        (place, format!("requests waited for {} (inferred)", waited_for(limit)))
    });
    let inferred = if topology.source == Some(Basis::Inferred) {
        "<p>This layout is inferred from token times.</p>"
    } else {
        ""
    };
    draw(topology.is_split().then_some(prefill), &decode, limit) + inferred
}

fn gauges(view: &ServerView) -> Option<String> {
    Some(format!(
        "{:.1} running and {:.1} waiting on average",
        view.mean_running?, view.mean_waiting?
    ))
}

pub(super) fn of_model(model: &Model) -> String {
    let own = &model.scheduler;
    let prefill = own
        .prefill_replicas
        .map(|count| Some(count.value).filter(|_| count.basis != tokentime_model::Basis::NotFound));
    let decode = match (prefill, own.ranks) {
        (Some(_), _) => Engines::new("Decode pool", "engine", Some(own.replicas)),
        (_, Some(ranks)) => Engines::new("Ranks in lockstep", "rank", Some(ranks * own.replicas)),
        _ if own.replicas > 1 => Engines::new("Replicas", "replica", Some(own.replicas)),
        _ => return String::new(),
    };
    draw(prefill.map(|count| Engines::new("Prefill pool", "engine", count)), &decode, None)
}
