//! One request in flight.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use tokentime_net::{Clock, thread_time};
use tokentime_record::{Failure, Nanos, Request, RunTime, Status, facts};
use tokentime_wire::{Dialect, Field, Fields, Reply, Takes, Trace};
use tokentime_workload::{Position, is_cancelled, random_target};

use crate::http::{Connection, Route, retry_after};
use crate::load::Plan;
use crate::load::dispatcher::Ticket;
use crate::load::shared::Assignment;
use crate::load::turn_maker::SessionHandle;

pub(super) struct Job {
    /// The client's side of the record; the writer adds the reply's.
    pub(super) request: Request,
    pub(super) reply: Reply,
    pub(super) fields: Fields,
    /// Kept until the server has accepted the request, in case it must be sent again.
    pub(super) prompt_json: Option<Arc<Vec<u8>>>,
    /// When it began to wait for a connection.
    pub(super) connecting_since: Option<RunTime>,
    pub(super) failed_connects: usize,
    pub(super) is_writing: bool,
    pub(super) may_be_stale: bool,
    pub(super) deadline: RunTime,
    pub(super) has_checkpoint: bool,
    /// It is dropped on purpose, if it has not ended this long after it was sent.
    pub(super) cancel_after: Option<Nanos>,
    pub(super) position: Option<Position>,
    pub(super) session: Option<SessionHandle>,
    /// A single request is a session of its own.
    session_number: u64,
    expects_json: bool,
    pub(super) ticket: Ticket,
}

impl Job {
    pub(super) fn new(assignment: Assignment, warmup: bool, plan: &Plan) -> Box<Self> {
        let Assignment { number, ticket, prompt, fields } = assignment;
        let endpoints = plan.endpoints.len() as u64;
        let number = plan.partition.number(number);
        // All the turns of a session share this number, so they go to the same endpoint.
        let session_number = prompt.primes.unwrap_or(plan.partition.number(ticket.index));
        let target = match plan.target_seed.filter(|_| !warmup || prompt.primes.is_some()) {
            Some(seed) => random_target(seed, session_number, endpoints),
            None => session_number % endpoints,
        };
        let (position, dialect) = (prompt.position, Dialect::of(plan.api));
        let request = Request {
            index: number,
            target: (endpoints > 1).then_some(target as u16),
            conversation: position.map(|_| session_number),
            turn: position.map(|own| own.turn),
            session_turns: position.map(|own| own.turns),
            subagent: position.and_then(|own| own.subagent),
            shared_tokens: prompt.shared_tokens,
            audio: prompt.audio,
            warmup,
            wave: ticket.wave,
            due: ticket.due,
            slot_freed: ticket.slot_freed,
            asked_input_tokens: (dialect.takes != Takes::Audio).then_some(prompt.input_tokens),
            asked_output_tokens: dialect.limit.map(|_| prompt.output_tokens),
            prompt_hash: Some(prompt.hash),
            facts: prompt
                .schema
                .iter()
                .map(|own| (facts::SCHEMA.into(), own.to_string()))
                .collect(),
            prefix: prompt.prefix,
            prompt: prompt.text,
            question: prompt.question,
            ..Request::default()
        };
        let cancel = plan.cancel.filter(|cancel| {
            !warmup && cancel.after < plan.timeout && is_cancelled(number, cancel.share)
        });
        Box::new(Self {
            fields: fields.within(plan.endpoint(&request).body.fields).within(prompt.fields),
            request,
            reply: Reply::default(),
            cancel_after: cancel.map(|cancel| cancel.after),
            position,
            session: prompt.session,
            session_number,
            expects_json: prompt.expects_json,
            ticket,
            prompt_json: Some(prompt.prompt_json),
            connecting_since: None,
            failed_connects: 0,
            is_writing: false,
            may_be_stale: false,
            deadline: ticket.due,
            has_checkpoint: false,
        })
    }

    fn own_headers(&self, route: &Route, plan: &Plan) -> String {
        let mut lines =
            route.line_unless_given("Content-Type", Dialect::of(plan.api).content_type());
        lines.extend(plan.session_header.as_ref().map(|header| header.line(self.session_number)));
        if let Some(prefix) = &plan.request_id_prefix {
            let phase = if self.request.warmup { "warmup-" } else { "" };
            let id = format!("{prefix}{phase}{}", self.request.index);
            lines += &route.line_unless_given("X-Request-Id", &id);
        }
        lines
    }

    /// Writes the request. All the work comes first, so that `sent` is next to the system call.
    pub(super) fn send(
        &mut self,
        connection: &mut Connection,
        plan: &Plan,
        clock: &Clock,
    ) -> io::Result<()> {
        let tokens = self.request.asked_output_tokens.unwrap_or(1);
        let endpoint = plan.endpoint(&self.request);
        let route = &plan.routes[endpoint.route];
        let opening = endpoint.body.opening(self.fields, tokens);
        let closing = self.prompt_json.clone().unwrap_or_default();
        let path = route.address.path_of(plan.api, endpoint.model.as_deref());
        let headers = self.own_headers(route, plan);
        let head = route.head(&path, &headers, Some(opening.len() + closing.len()));
        self.reply = Reply::new(tokens, plan.save_text || plan.tokenizer.is_some())
            .for_api(plan.api, plan.stream)
            .within(&plan.memory, tokens);
        if self.position.is_some_and(|position| position.needs_reply)
            || self.request.question.is_some()
        {
            self.reply.keep_answer();
        }
        if self.fields.has(Field::Logprobs) {
            self.reply.keep_logprobs();
        }
        if self.expects_json {
            self.reply.expect_json();
        }
        self.stop_connecting(clock.now());
        connection.queue_with_body((head + &opening).as_bytes(), &closing)?;
        let sent = clock.now();
        self.request.sent = Some(sent);
        self.deadline = sent + self.cancel_after.unwrap_or(plan.timeout);
        // It stays set if a write fails, which tells the worker to look for an early reply.
        self.is_writing = true;
        let is_large = connection.flush_start()?;
        // The time that the kernel takes to copy a large body is part of its upload. Time in which
        // this thread did not run is our own error.
        let (resumed, ran_before) = (clock.now(), is_large.then(thread_time).flatten());
        let written = self.write(connection);
        let uploading = ran_before.and_then(|before| thread_time()?.checked_sub(before));
        let held_up =
            clock.now().past(resumed).saturating_sub(uploading.unwrap_or_default().into());
        self.request.reads.send_slack = resumed.past(sent) + held_up;
        written
    }

    /// Sends more of the request.
    pub(super) fn write(&mut self, connection: &mut Connection) -> io::Result<()> {
        self.is_writing = true;
        if connection.flush()? {
            self.is_writing = false;
        }
        Ok(())
    }

    /// Records the wait that the server asked for, if it refused the request with one.
    pub(super) fn note_retry_after(&mut self, failure: &Failure) {
        let head = self.reply.refusal_head();
        self.request.retry_after =
            head.and_then(|head| retry_after(failure, head, SystemTime::now()));
    }

    pub(super) fn stop_connecting(&mut self, now: RunTime) {
        if let Some(since) = self.connecting_since.take() {
            self.request.connect = Some(self.request.connect.unwrap_or_default() + now.past(since));
        }
    }

    /// Forgets an attempt that has to be made again.
    pub(super) fn reset_attempt(&mut self) {
        self.request.sent = None;
        self.reply = Reply::default();
    }

    /// What has happened since the last checkpoint, if anything.
    pub(super) fn checkpoint(&mut self, now: RunTime) -> Option<Box<(Request, Trace)>> {
        let trace = self.reply.checkpoint();
        if self.has_checkpoint && !trace.has_events() {
            return None;
        }
        self.has_checkpoint = true;
        Some(Box::new((
            Request {
                status: Status::Unfinished,
                end: now,
                prompt: None,
                prefix: None,
                ..self.request.clone()
            },
            trace,
        )))
    }

    /// Without a result the request is unfinished, or cancelled if its time for that had come.
    pub(super) fn end(
        mut self,
        result: Option<Result<(), Failure>>,
        at: RunTime,
    ) -> Box<(Request, Trace)> {
        self.stop_connecting(at);
        self.request.end = at;
        let is_cancelled =
            self.cancel_after.is_some() && self.request.sent.is_some() && at >= self.deadline;
        self.request.status = match &result {
            Some(Ok(())) => Status::Ok,
            Some(Err(_)) => Status::Failed,
            None if is_cancelled => Status::Cancelled,
            None => Status::Unfinished,
        };
        self.request.error = result.and_then(Result::err);
        Box::new((self.request, self.reply.into_trace()))
    }
}
