//! Sends a workload to the simulated engine on a virtual clock, and records it as a client would.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use tokentime_engine::{Paced, Pacer};
use tokentime_model::{Client, Next, Peak, play};
use tokentime_record::{
    CountSource, Detail, Ending, Entry, ErrorKind, Failure, Load, Manifest, Nanos, Request, Run,
    RunTime, SessionKind, Status, Workload, facts,
};
use tokentime_sim::{Config, Context, Job, Prefix, Token};
use tokentime_workload::{Ended, Prompt, Reply, Session};

use crate::Result;
use crate::setup::for_model::ModelSetup;

/// A prediction is held in memory, at 8 bytes for a token and about 1 KB for a request.
const MAX_TOKENS: u64 = 150_000_000;
const MAX_REQUESTS: usize = 1_000_000;
const TOO_LARGE: &str = "this load is over a prediction's limit of a million requests and 150 million output tokens; predict a shorter part of it";

/// A refusal takes some time, or a closed loop would never get on.
const REFUSAL_TIME: Nanos = Nanos::from_millis(1);

/// A request that is to be sent, with as much of its record as is known.
type Turn = (Prompt, Request);

struct OpenSession {
    session: Session,
    /// Its turns that are running or waiting.
    open_turns: usize,
    /// What its first prompt had in common with other sessions.
    common_tokens: u32,
}

pub(super) struct Users {
    manifest: Manifest,
    window: Option<Range<u64>>,
    pacer: Pacer,
    template_tokens: u32,
    system_tokens: u32,
    /// Each prompt is made of all its turns' messages.
    has_messages: bool,
    /// The server has a prefix cache.
    caches: bool,
    is_sticky: bool,
    keeps_gaps: bool,
    /// An event may hold several tokens.
    counts_events: bool,
    is_split: bool,
    ranks: u32,
    /// The server refuses a longer request: its context, or its whole KV cache.
    most_tokens: u64,
    timeout: Nanos,
    requests: Vec<Request>,
    /// Every request before this one has ended.
    oldest: usize,
    /// When each refusal will come, and of which request.
    refusals: VecDeque<(RunTime, u64)>,
    started_sessions: u64,
    tokens: u64,
    sessions: HashMap<u64, OpenSession>,
    /// By when each is due, and then by its session and its number.
    pausing: BTreeMap<(RunTime, u64, u16), Turn>,
    /// The load stays on until the requests below this number have ended.
    window_end: Option<u64>,
    ended_in_window: u64,
    error: Option<String>,
}

/// Without `keeps_gaps`, only each reply's first and last token are recorded.
pub(super) fn record(
    setup: ModelSetup,
    config: &Config,
    window: Option<Range<u64>>,
    keeps_gaps: bool,
) -> Result<(Run, Peak)> {
    let mut users = Users::new(setup, config, window, keeps_gaps)?;
    let (at, peak) = play_with(config, keeps_gaps, &mut users);
    Ok((users.into_run(at)?, peak))
}

pub(super) fn play_with(
    config: &Config,
    keeps_gaps: bool,
    client: &mut impl Client,
) -> (RunTime, Peak) {
    // Sending only the first token and the last saves most of the time.
    let stream_interval = if keeps_gaps { config.stream_interval } else { u32::MAX };
    play(&Config { stream_interval, ..config.clone() }, client)
}

impl Users {
    pub(super) fn new(
        setup: ModelSetup,
        config: &Config,
        window: Option<Range<u64>>,
        keeps_gaps: bool,
    ) -> Result<Self> {
        let ModelSetup { manifest, phase, template_tokens, system_tokens } = setup;
        if window.is_none() && is_too_large(&manifest.workload) {
            return Err(TOO_LARGE.into());
        }
        let context = manifest.server.engine.max_sequence_length.map(u64::from);
        Ok(Self {
            pacer: Pacer::on_virtual_clock(phase),
            template_tokens,
            system_tokens,
            has_messages: manifest
                .workload
                .conversations
                .is_some_and(|each| each.kind != SessionKind::Traced),
            caches: config.prefix_cache,
            is_sticky: manifest.workload.session_header.is_some(),
            keeps_gaps,
            counts_events: keeps_gaps && (config.stream_interval > 1 || config.drafting.is_some()),
            is_split: config.split.is_some(),
            ranks: config.ranks,
            most_tokens: context.into_iter().chain(config.kv_tokens).min().unwrap_or(u64::MAX),
            timeout: manifest.workload.timeout,
            requests: Vec::new(),
            oldest: 0,
            refusals: VecDeque::new(),
            started_sessions: 0,
            tokens: 0,
            sessions: HashMap::new(),
            pausing: BTreeMap::new(),
            window_end: window.as_ref().map(|window| window.end),
            ended_in_window: 0,
            error: None,
            manifest,
            window,
        })
    }

    pub(super) fn into_run(mut self, at: RunTime) -> Result<Run> {
        if let Some(error) = self.error {
            return Err(error.into());
        }
        for request in
            self.requests.iter_mut().filter(|request| request.status == Status::Unfinished)
        {
            request.end = at;
        }
        let window = self.window.map(|all| Entry::Window { first: all.start, end: all.end });
        let end = Entry::End { at, ending: Ending::Done, error: None };
        let log = self.pacer.finish().chain(window).chain([end]).collect();
        Ok(Run::new(self.manifest, log, self.requests))
    }
}

/// As far as that is known before the load is played.
fn is_too_large(workload: &Workload) -> bool {
    let started = match (workload.load, workload.bound.duration) {
        (_, None) => workload.bound.requests.unwrap_or(0) as f64,
        (Load::Open { rate, cap: None, .. }, Some(duration)) if workload.ramp.is_none() => {
            (rate * duration.secs()).min(workload.bound.requests.unwrap_or(u64::MAX) as f64)
        }
        _ => 0.0,
    };
    let whole = workload
        .conversations
        .filter(|each| each.kind == SessionKind::Chat && workload.prompts.dataset_format.is_none());
    let requests = started * f64::from(whole.map_or(1, |each| each.turns));
    let reply = workload.prompts.output_tokens.as_ref().map_or(1.0, |lengths| lengths.mean());
    requests > MAX_REQUESTS as f64 || requests * reply > MAX_TOKENS as f64
}

impl Users {
    fn send(&mut self, (prompt, request): Turn, now: RunTime) -> Next {
        let (id, output_tokens) = (self.requests.len() as u64, prompt.output_tokens.max(1));
        self.tokens += u64::from(output_tokens);
        if self.tokens > MAX_TOKENS || self.requests.len() == MAX_REQUESTS {
            return self.fail(TOO_LARGE.into());
        }
        let position = prompt.position;
        let earlier_turns =
            position.filter(|_| self.has_messages).map_or(0, |own| u32::from(own.turn) - 1);
        let before = self.system_tokens + earlier_turns * self.template_tokens;
        let asked = before.saturating_add(prompt.input_tokens);
        let input_tokens = asked.saturating_add(self.template_tokens).max(1);
        let shared = if id == 0 { 0 } else { before } + prompt.shared_tokens.unwrap_or(0);
        let context = self.context(&request, position.and_then(|own| own.subagent));
        self.requests.push(Request {
            index: id,
            turn: position.map(|own| own.turn),
            session_turns: position.map(|own| own.turns),
            subagent: position.and_then(|own| own.subagent),
            status: Status::Unfinished,
            sent: Some(now),
            streamed: true,
            detail: if self.keeps_gaps { Detail::Events } else { Detail::Ends },
            shared_tokens: prompt.shared_tokens.or((shared > 0).then_some(0)).map(|_| shared),
            asked_input_tokens: Some(asked),
            asked_output_tokens: Some(output_tokens),
            input_tokens: Some(input_tokens),
            input_source: Some(CountSource::Server),
            output_tokens: Some(0),
            output_source: Some(CountSource::Server),
            prompt_hash: None,
            ..request
        });
        if u64::from(input_tokens) + u64::from(output_tokens) > self.most_tokens {
            self.refusals.push_back((now + REFUSAL_TIME, id));
            return Next::Wait(Some(now));
        }
        Next::Send(Job {
            id,
            arrived: now,
            input_tokens,
            output_tokens,
            shared_tokens: shared,
            context,
            prefix: prompt
                .prefix
                .filter(|_| self.caches && position.is_none())
                .map(|(id, tokens)| Prefix { id, tokens: before + tokens }),
            blocks: Vec::new(),
        })
    }

    fn context(&self, request: &Request, subagent: Option<u16>) -> Option<Context> {
        let number = request.conversation.filter(|_| self.caches)?;
        Some(Context {
            id: number << u16::BITS | u64::from(subagent.unwrap_or(0)),
            common_tokens: self.sessions.get(&number)?.common_tokens,
            route: self.is_sticky.then_some(number),
        })
    }

    fn fail(&mut self, error: String) -> Next {
        self.error = Some(error);
        Next::Over
    }

    fn start(&mut self, (mut prompt, mut request): Turn, now: RunTime) -> Next {
        if let Some(session) = prompt.session.take() {
            let is_first = prompt.position.is_some_and(|own| own.turn == 1);
            let common_tokens =
                self.system_tokens + prompt.shared_tokens.filter(|_| is_first).unwrap_or(0);
            request.conversation = Some(self.started_sessions);
            self.sessions.insert(
                self.started_sessions,
                OpenSession { session: session.without_text(), open_turns: 1, common_tokens },
            );
            self.started_sessions += 1;
        }
        self.send((prompt, request), now)
    }

    fn end(&mut self, token: &Token) -> Result<()> {
        let ended = &mut self.requests[token.id as usize];
        (ended.status, ended.finish_reason) = (Status::Ok, Some("length".into()));
        ended.server.cached_tokens = ended.shared_tokens.map(|_| token.cached_tokens);
        if token.drafts.steps > 0 {
            let (own, drafts) = (&mut ended.server, token.drafts);
            own.draft_steps = Some(drafts.steps);
            (own.drafted_tokens, own.accepted_tokens) =
                (Some(drafts.drafted), Some(drafts.accepted));
        }
        self.ended_in_window += u64::from(Some(token.id) < self.window_end);
        let (Some(number), Some(turn)) = (ended.conversation, ended.turn) else {
            self.pacer.release(token.at);
            return Ok(());
        };
        let Some(open) = self.sessions.get_mut(&number) else { return Ok(()) };
        let reply = Reply { tokens: token.number, ..Reply::default() };
        let next = open.session.next_turns(Ended { turn, due: ended.due, end: token.at }, reply)?;
        open.open_turns += next.len();
        for (due, prompt) in next {
            let request = Request { due, conversation: Some(number), ..Request::default() };
            let at = self.pacer.end().map_or(due, |end| due.min(end));
            self.pausing
                .insert((at, number, prompt.position.map_or(0, |own| own.turn)), (prompt, request));
        }
        self.leave(number, token.at);
        Ok(())
    }

    /// A session does not go on after a turn that failed.
    fn end_in_failure(&mut self, id: u64, at: RunTime, failure: Failure) {
        let failed = &mut self.requests[id as usize];
        if failed.status != Status::Unfinished {
            return;
        }
        (failed.status, failed.error, failed.end) = (Status::Failed, Some(failure), at);
        self.ended_in_window += u64::from(Some(id) < self.window_end);
        match failed.conversation {
            Some(number) => self.leave(number, at),
            None => self.pacer.release(at),
        }
    }

    /// When the oldest request in flight will time out.
    fn deadline(&mut self) -> Option<RunTime> {
        while self.requests.get(self.oldest)?.status != Status::Unfinished {
            self.oldest += 1;
        }
        Some(self.requests[self.oldest].sent? + self.timeout)
    }

    fn fail_what_is_due(&mut self, now: RunTime) -> Option<Next> {
        while let Some((at, id)) = self.refusals.pop_front_if(|(at, _)| *at <= now) {
            let message = format!(
                "the request is longer than the {} tokens that the server can hold",
                self.most_tokens
            );
            self.end_in_failure(
                id,
                at,
                Failure { http_status: Some(400), ..Failure::new(ErrorKind::Status, message) },
            );
        }
        let at = self.deadline().filter(|&at| at <= now)?;
        let message = format!("the reply did not end within the timeout of {}", self.timeout);
        self.end_in_failure(self.oldest as u64, at, Failure::new(ErrorKind::Timeout, message));
        Some(Next::TimeOut(self.oldest as u64))
    }

    /// A session keeps its slot until none of its turns is left.
    fn leave(&mut self, number: u64, at: RunTime) {
        let Some(open) = self.sessions.get_mut(&number) else { return };
        open.open_turns -= 1;
        if open.open_turns == 0 {
            self.sessions.remove(&number);
            self.pacer.release(at);
        }
    }
}

impl Client for Users {
    fn next(&mut self, now: RunTime) -> Next {
        if let Some(timed_out) = self.fail_what_is_due(now) {
            return timed_out;
        }
        if Some(self.ended_in_window) == self.window_end || self.error.is_some() {
            return Next::Over;
        }
        while let Some(next) = self.pausing.first_entry().filter(|next| next.key().0 <= now) {
            let ((at, number, _), turn) = next.remove_entry();
            if Some(at) != self.pacer.end() {
                return self.send(turn, now);
            }
            // The duration ended during the pause.
            self.leave(number, at);
        }
        let next_turn = self.pausing.first_key_value().map(|(&(at, ..), _)| at);
        let next_failure =
            self.deadline().into_iter().chain(self.refusals.front().map(|next| next.0));
        match self.pacer.next(now) {
            Ok(Paced::Send(turn)) => self.start(*turn, now),
            Ok(Paced::Wait(until)) => {
                Next::Wait(until.into_iter().chain(next_turn).chain(next_failure).min())
            }
            Ok(Paced::Over) => Next::Over,
            Err(error) => self.fail(error.to_string()),
        }
    }

    fn receive(&mut self, token: &Token) {
        let request = &mut self.requests[token.id as usize];
        let is_new_event = token.number == 1 || token.at > request.end;
        if token.number == 1 {
            request.first_token = Some(token.at);
            if self.keeps_gaps && !self.counts_events {
                request.gaps.reserve_exact(request.asked_output_tokens.unwrap_or(1) as usize - 1);
            }
            if self.is_split || self.ranks > 1 {
                name_engine(request, token, self.ranks, self.is_split);
            }
        } else if self.keeps_gaps && (is_new_event || !self.counts_events) {
            request.gaps.push(token.at.past(request.end).get());
        }
        if self.counts_events {
            let counts = request.event_tokens.get_or_insert_default();
            let earlier = counts.pop_if(|_| !is_new_event).unwrap_or(0);
            counts.push(earlier + token.count);
        }
        (request.end, request.output_tokens) = (token.at, Some(token.number));
        if token.finish.is_some()
            && let Err(error) = self.end(token)
        {
            self.fail(error.to_string());
        }
    }
}

/// As Dynamo does, so that the diagnosis need not infer what the model knows.
fn name_engine(request: &mut Request, token: &Token, ranks: u32, is_split: bool) {
    request.facts.insert(facts::DECODE_WORKER.into(), (token.engine / ranks).to_string());
    request.facts.insert(facts::DECODE_RANK.into(), (token.engine % ranks).to_string());
    request.server.prefill_pool =
        request.sent.filter(|_| is_split).map(|sent| token.queued.past(sent));
}
