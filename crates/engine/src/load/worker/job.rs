//! One request in flight.

use std::io;

use tokentime_net::{Clock, Stream};
use tokentime_record::{Api, Failure, Request, RunTime, Status};
use tokentime_wire::{Fields, Reply, Trace};

use crate::load::Plan;
use crate::load::shared::Order;

pub(super) struct Job {
    /// The client's side of the record; the scribe adds the reply's.
    pub(super) request: Request,
    pub(super) reply: Reply,
    pub(super) fields: Fields,
    /// Kept until the server has accepted the request, in case it must be sent again.
    pub(super) body_end: Vec<u8>,
    /// When it began to wait for a connection.
    pub(super) connecting_since: Option<RunTime>,
    pub(super) is_writing: bool,
    pub(super) on_kept_socket: bool,
    pub(super) deadline: RunTime,
    pub(super) is_journalled: bool,
}

impl Job {
    pub(super) fn new(order: Order, warmup: bool) -> Box<Self> {
        let Order { ticket, prompt, fields } = order;
        let request = Request {
            index: ticket.index,
            warmup,
            wave: ticket.wave,
            due: ticket.due,
            place: ticket.place,
            asked_input_tokens: Some(prompt.input_tokens),
            asked_output_tokens: Some(prompt.output_tokens),
            prompt_hash: Some(prompt.hash),
            prompt: prompt.text,
            ..Request::default()
        };
        Box::new(Self {
            request,
            reply: Reply::default(),
            fields,
            body_end: prompt.body_end,
            connecting_since: None,
            is_writing: false,
            on_kept_socket: false,
            deadline: ticket.due,
            is_journalled: false,
        })
    }

    /// Writes the request. All the work comes first, so that `sent` is next to the system call.
    pub(super) fn send(
        &mut self,
        stream: &mut Stream,
        plan: &Plan,
        clock: &Clock,
    ) -> io::Result<()> {
        let tokens = self.request.asked_output_tokens.unwrap_or(1);
        let endpoint = if plan.api == Api::Chat { "chat/completions" } else { "completions" };
        let opening = plan.body.opening(self.fields, tokens);
        let head = plan.route.head(
            &plan.route.address.api_path(endpoint),
            Some(opening.len() + self.body_end.len()),
        );
        self.reply = Reply::new(tokens, plan.save_text || plan.tokenizer.is_some());
        self.stop_connecting(clock.now());
        stream.queue(&[head.as_bytes(), opening.as_bytes(), &self.body_end])?;
        let sent = clock.now();
        (self.request.sent, self.deadline) = (Some(sent), sent + plan.timeout);
        let written = self.write(stream);
        self.request.reads.send_slack = clock.now().past(sent);
        written
    }

    /// Sends more of the request.
    pub(super) fn write(&mut self, stream: &mut Stream) -> io::Result<()> {
        self.is_writing = true;
        self.is_writing = !stream.flush()?;

        Ok(())
    }

    fn stop_connecting(&mut self, now: RunTime) {
        if let Some(since) = self.connecting_since.take() {
            self.request.connect = Some(self.request.connect.unwrap_or_default() + now.past(since));
        }
    }

    /// Forgets an attempt that has to be made again.
    pub(super) fn rewind(&mut self) {
        (self.request.sent, self.reply) = (None, Reply::default());
    }

    /// What has happened since the last stretch, if anything.
    pub(super) fn stretch(&mut self, now: RunTime) -> Option<Box<(Request, Trace)>> {
        let trace = self.reply.stretch();
        if std::mem::replace(&mut self.is_journalled, true) && !trace.has_events() {
            return None;
        }
        Some(Box::new((
            Request { status: Status::Unfinished, end: now, prompt: None, ..self.request.clone() },
            trace,
        )))
    }

    /// Without a result the request is unfinished.
    pub(super) fn end(
        mut self,
        result: Option<Result<(), Failure>>,
        at: RunTime,
    ) -> Box<(Request, Trace)> {
        self.stop_connecting(at);
        self.request.end = at;
        (self.request.status, self.request.error) = match result {
            Some(Ok(())) => (Status::Ok, None),
            Some(Err(failure)) => (Status::Failed, Some(failure)),
            None => (Status::Unfinished, None),
        };
        Box::new((self.request, self.reply.into_trace()))
    }
}
