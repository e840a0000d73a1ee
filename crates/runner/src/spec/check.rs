//! Every check of a spec. Each way to make a run goes through these.

use tokentime_engine::{Address, check_header};
use tokentime_record::{Api, Load, SessionKind, Workload};
use tokentime_wire::{Dialect, Takes};

use super::{ArrivalKind, LoadSpec, RunSpec};
use crate::Result;
use crate::settings::{Settings, check_relations};

/// A request records its URL and model as one small number.
const MAX_TARGETS: usize = 4096;

impl RunSpec {
    /// Finds what is wrong without reading a file or asking a server.
    pub fn check(&self) -> Result<()> {
        let values = self.values();
        // A program that fills in the fields is held to the same ranges as a user who types them.
        Self::read(&values)?;
        if !self.classes.class.is_empty() {
            return self.check_classes();
        }
        check_relations(Self::table(), &values)?;
        for url in &self.url {
            url.parse::<Address>()?;
        }
        crate::setup::watches::check_metrics_urls(&self.watch.metrics_url)?;
        let is_gamma = matches!(self.load.arrival, None | Some(ArrivalKind::Gamma));
        if self.load.burstiness.is_some() && !is_gamma {
            return Err("‹burstiness› shapes gamma arrivals; use it with ‹arrival=gamma›".into());
        }
        if self.url.len() * self.model.len() > MAX_TARGETS {
            return Err("there are over 4,096 pairs of a URL and a model".into());
        }
        let has_ends = self.load.ramp_from > Some(0.0) && self.load.requests.is_some();
        if self.load.ramp_over_requests.is_some() && !has_ends {
            return Err("‹ramp_over_requests› needs ‹requests›, and a ‹ramp_from› above 0".into());
        }
        if self.prompts.min_images > self.prompts.images {
            return Err("‹min_images› must not be above ‹images›".into());
        }
        if let Some(prefix) = &self.request.request_id_prefix {
            check_header("X-Request-Id", prefix).map_err(
                |_| "‹request_id_prefix› has a character that a header cannot; remove it",
            )?;
        }
        if let Some(name) = &self.sessions.session_header {
            check_header(name, "")
                .map_err(|_| "‹session_header› takes only a header's name, such as X-Session-ID")?;
        }
        self.objectives.check(&self.objectives.slo)
    }

    /// Refuses what an engine in this process cannot be asked to do.
    pub(crate) fn check_without_server(&self) -> Result<()> {
        let values = self.values();
        let mut given = Self::table().iter().filter(|setting| values.contains(setting.name));
        let refused = match given.find(|setting| setting.needs_server) {
            Some(setting) => setting.name,
            None if self.prompts.is_agent() => "the preset agent",
            None if self.model.len() > 1 => "a second model",
            None if !matches!(self.api, None | Some(Api::Chat | Api::Completions)) => "that api",
            None => return Ok(()),
        };
        Err(format!("{refused} needs a server; leave it out for an engine in this process").into())
    }

    /// Refuses the settings of one run in one process, for `command`, which makes several runs.
    pub(crate) fn check_for_several_runs(&self, command: &str) -> Result<()> {
        let values = self.values();
        let mut given = Self::table().iter().filter(|setting| values.contains(setting.name));
        match given.find(|setting| setting.is_for_single_runs) {
            Some(setting) => Err(format!(
                "the runs of {command} cannot be kept in step across machines; use ‹{}› with `run`",
                setting.name
            )
            .into()),
            None => Ok(()),
        }
    }
}

/// The checks that depend on the files and on the API that the URL names.
pub(crate) fn check_workload(spec: &RunSpec, workload: &Workload) -> Result<()> {
    if workload.replays_times() {
        check_relations(&LoadSpec::with_timed_trace(RunSpec::table()), &spec.values())?;
    }
    check_api(spec, workload)?;
    let prompts = &workload.prompts;
    if prompts.system_hash.is_some() && prompts.token_ids {
        return Err("token ids cannot have a system prompt; use ‹prefix_tokens›".into());
    }
    if prompts.includes_template && workload.warmup.is_empty() {
        return Err("‹include_template› learns from the warm-up, so it needs one".into());
    }
    let full_load = match workload.load {
        Load::Open { rate, .. } => rate,
        load => load.slots().unwrap_or(1).into(),
    };
    if workload.ramp.is_some_and(|ramp| ramp.from >= full_load) {
        return Err("a ramp rises to ‹rate› or ‹concurrency›, which must be above its start".into());
    }
    check_sessions(spec, workload)?;
    check_shards(spec, workload)
}

/// Only the files show whether a run has sessions.
fn check_sessions(spec: &RunSpec, workload: &Workload) -> Result<()> {
    let for_sessions = [
        ("think_time", spec.prompts.think_time.is_some()),
        ("max_think_time", spec.sessions.max_think_time.is_some()),
        ("start_part_way", spec.sessions.start_part_way),
    ];
    match for_sessions.into_iter().find(|&(_, is_given)| is_given) {
        Some((name, _)) if workload.conversations.is_none() => Err(format!(
            "‹{name}› needs sessions, and this workload has none; give ‹turns› too, or leave it out"
        )
        .into()),
        _ if workload.conversations.is_some()
            && (spec.prompts.chat_template.is_some() || workload.prompts.inputs_per_request.is_some()) =>
        {
            Err("sessions cannot have ‹chat_template› or ‹inputs_per_request›; use ‹api=chat› for them".into())
        }
        _ if spec.sessions.start_part_way && workload.replays_times() => {
            Err("this trace says when each session starts; leave out ‹start_part_way›".into())
        }
        _ => Ok(()),
    }
}

fn check_api(spec: &RunSpec, workload: &Workload) -> Result<()> {
    let prompts = &workload.prompts;
    let Dialect { takes, limit, .. } = *Dialect::of(workload.api);
    // Recorded prompts can be sent as plain text, but a server's own reply goes back as a message.
    let sends_replies_back = workload
        .conversations
        .is_some_and(|each| matches!(each.kind, SessionKind::Chat | SessionKind::Agent));
    let (what, remedy) = if prompts.token_ids && takes != Takes::TokenIds {
        ("token ids", "use ‹api=completions›")
    } else if prompts.images > 0 && takes != Takes::Messages {
        ("images", "use ‹api=chat›")
    } else if prompts.has_dataset_media && !matches!(takes, Takes::Messages | Takes::Audio) {
        ("images, audio or video", "use ‹api=chat›")
    } else if takes == Takes::Audio && (prompts.dataset.is_none() || prompts.system_hash.is_some())
    {
        ("text", "give ‹dataset› a sound file, a folder of them, or a table with a column `audio`")
    } else if spec.prompts.inputs_per_request.is_some()
        && (prompts.token_ids || !matches!(workload.api, Api::Embeddings | Api::Rerank))
    {
        ("list of these prompts", "use ‹batch› in place of ‹inputs_per_request›")
    } else if spec.prompts.query_tokens.is_some() && workload.api != Api::Rerank {
        ("query", "use ‹api=rerank›, or leave out ‹query_tokens›")
    } else if spec.prompts.chat_template.is_some()
        && (prompts.token_ids || matches!(takes, Takes::Messages | Takes::Audio))
    {
        ("such prompts with a chat template in them", "leave out ‹chat_template›")
    } else if sends_replies_back && takes != Takes::Messages {
        ("conversations", "use ‹api=chat›")
    } else if workload.questions.is_some() && (workload.api.is_pooling() || takes == Takes::Audio) {
        ("questions", "leave out ‹check_answers› and ‹questions›")
    } else if prompts.output_tokens.is_some() && limit.is_none() {
        ("length for a reply", "leave out ‹output_tokens›")
    } else {
        return Ok(());
    };
    Err(format!("the {} API takes no {what}; {remedy}", workload.api).into())
}

/// Refuses a workload that would leave a shard with nothing to do.
fn check_shards(spec: &RunSpec, workload: &Workload) -> Result<()> {
    let count = spec.sharding.shard.map_or(1, |(_, count)| u64::from(count));
    let sizes = [
        ("‹concurrency›", workload.load.slots().map(u64::from)),
        ("‹requests›", workload.bound.requests),
    ];
    match sizes.into_iter().find(|(_, size)| size.is_some_and(|size| size < count)) {
        Some((name, _)) => {
            Err(format!("{name} is for all {count} shards together, so it must be {count} or more")
                .into())
        }
        None => Ok(()),
    }
}
