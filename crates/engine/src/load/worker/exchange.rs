//! Takes each request of a worker from its connection to its end.

use std::cmp::Reverse;
use std::io;

use tokentime_net::{Ready, is_tls_error, prefetch};
use tokentime_record::{Entry, ErrorKind, Failure, Nanos, RunTime};
use tokentime_wire::{Outcome, Stamp};

use super::Worker;
use super::backlog::Read;
use super::job::Job;
use crate::Route;
use crate::load::shared::Evidence;
use crate::load::writer::Message;

/// Long enough for several TCP retransmissions to a server whose accept queue is full.
const CONNECT_TIMEOUT: Nanos = Nanos::from_secs(20);
/// How often a running request is stored. With the writer's delay, a kill loses under a second.
const CHECKPOINT_INTERVAL: Nanos = Nanos::from_millis(800);
/// How long the end of the HTTP message may take after `[DONE]`.
const LINGER: Nanos = Nanos::from_millis(100);
/// A kept socket that breaks later than this after the write was not stale: the server had
/// the request and dropped it.
const STALE_WITHIN: Nanos = Nanos::from_secs(1);

impl Worker<'_> {
    /// Puts a job on an idle connection if `may_reuse`, or else on a new one.
    pub(super) fn start_request(&mut self, mut job: Box<Job>, may_reuse: bool) {
        let now = self.now();
        let route = self.plan.endpoint(&job.request).route;
        let idle = if may_reuse { self.pool.take_idle(route) } else { None };
        let key = match idle.map_or_else(|| self.open(route), Ok) {
            Ok(key) => key,
            Err(error) => return self.fail_to_open(job, &error),
        };
        job.connecting_since = idle.is_none().then_some(now);
        job.deadline = now + CONNECT_TIMEOUT.min(self.plan.timeout);
        let first_check = now
            + job.cancel_after.map_or(CHECKPOINT_INTERVAL, |after| after.min(CHECKPOINT_INTERVAL));
        self.timers.push(Reverse((job.deadline.min(first_check), key, job.request.index)));
        let pooled = &mut self.pool.connections[key];
        job.may_be_stale = pooled.may_be_stale(now);
        pooled.job = Some(job);
        if idle.is_some() {
            self.send(key);
        }
    }

    pub(super) fn route_of(&self, job: &Job) -> &Route {
        &self.plan.routes[self.plan.endpoint(&job.request).route]
    }

    fn send(&mut self, key: usize) {
        let pooled = &mut self.pool.connections[key];
        let Some(job) = &mut pooled.job else { return };
        if let Err(error) = job.send(&mut pooled.connection, self.plan, &self.pool.poller.clock) {
            self.write_failed(key, &error);
        }
    }

    /// A server may answer and close before it has read the whole request, so read first.
    fn write_failed(&mut self, key: usize, error: &io::Error) {
        if let Some(job) = &mut self.pool.connections[key].job
            && job.is_writing
        {
            job.is_writing = false;
            let socket = Ready { key, readable: true, closing: true };
            self.unread.push((socket, self.pool.poller.empty_since()));
        } else {
            self.on_disconnect(key, Some(error));
        }
    }

    /// Handles a socket that is ready. Its bytes came `after` that time.
    pub(super) fn on_ready(&mut self, socket: Ready, after: RunTime) {
        let key = socket.key;
        let pool = &mut *self.pool;
        let Some(pooled) = pool.connections.get_mut(key) else { return };
        if !pooled.connection.is_open() {
            let route = &self.plan.routes[pooled.route];
            return match pooled.connection.advance(route, &mut pool.buffers, &mut pool.poller) {
                Ok(false) => {}
                Ok(true) if pooled.job.is_some() => self.send(key),
                Ok(true) => pool.add_idle(key),
                Err(failure) => self.fail_to_connect(key, failure),
            };
        }
        if pooled.connection.has_unsent()
            && !socket.closing
            && let Some(job) = &mut pooled.job
            && let Err(error) = job.write(&mut pooled.connection)
        {
            return self.write_failed(key, &error);
        }
        if socket.readable {
            self.read(socket, after);
        }
    }

    /// The first half of a token's path: one read, no lock and no allocation.
    fn read(&mut self, socket: Ready, after: RunTime) {
        let pool = &mut *self.pool;
        let pooled = &mut pool.connections[socket.key];
        pooled.job.as_deref().inspect(|job| prefetch(&job.reply));
        let nothing = Read {
            key: socket.key,
            serial: pooled.serial,
            after,
            at: after,
            lag: None,
            is_cut_short: false,
            is_quiet: false,
            ending: None,
        };
        match pooled.connection.read(&mut pool.buffers, &mut pool.poller.clock, after) {
            Ok(None) => {}
            Err(error) => self.backlog.push(Read { ending: Some(Err(error)), ..nothing }, &[]),
            Ok(Some(received)) => {
                let has_more = received.more || socket.closing;
                let read = Read {
                    at: received.arrived.unwrap_or(received.read_at),
                    lag: received.arrived.map(|arrived| received.read_at.past(arrived)),
                    is_cut_short: received.more,
                    is_quiet: !has_more && !received.closed,
                    ending: received.closed.then_some(Ok(())),
                    ..nothing
                };
                self.backlog.push(read, received.bytes);
                if has_more && !received.closed {
                    self.unread.push((socket, after));
                }
            }
        }
    }

    /// The second half: one parse of the oldest read.
    pub(super) fn parse(&mut self) {
        let Some((read, bytes)) = self.backlog.pop() else { return };
        let Read { key, at, lag, .. } = read;
        let pooled = self.pool.connections.get_mut(key).filter(|own| own.serial == read.serial);
        let Some(pooled) = pooled else { return };
        match &mut pooled.job {
            _ if bytes.is_empty() => {}
            // A server that sends something without a request, such as a 408, is about to close.
            None => return self.on_disconnect(key, None),
            Some(job) => {
                let earliest = read.after.max(job.request.sent.unwrap_or(read.after));
                let stamp =
                    Stamp { at, slack: at.past(earliest), lag, cut_short: read.is_cut_short };
                if let Some(outcome) = job.reply.feed(bytes, stamp) {
                    let reusable =
                        outcome.reusable && read.is_quiet && !pooled.connection.has_unsent();
                    return self.end_exchange(key, Outcome { reusable, ..outcome }, at);
                }
                if job.reply.is_accepted() {
                    job.prompt_json = None;
                }
                if job.reply.is_done() && job.deadline > at + LINGER {
                    job.deadline = at + LINGER;
                    self.timers.push(Reverse((job.deadline, key, job.request.index)));
                }
            }
        }
        if let Some(ending) = read.ending {
            self.on_disconnect(key, ending.as_ref().err());
        }
    }

    /// The connection has closed, or failed with `error`.
    fn on_disconnect(&mut self, key: usize, error: Option<&io::Error>) {
        let now = self.now();
        let Some(mut job) = self.pool.detach(key, false) else { return };
        let is_recent = job.request.sent.is_none_or(|sent| now.past(sent) < STALE_WITHIN);
        if job.may_be_stale && is_recent && !job.reply.has_begun() {
            self.pool.note_stale();
            job.request.resends.closed_socket += 1;
            job.reset_attempt();
            return self.start_request(job, false);
        }
        let result = job.reply.close().result.map_err(|failure| match error {
            Some(error) if is_tls_error(error) => self.route_of(&job).unreachable(error),
            Some(error) if failure.kind == ErrorKind::Truncated => {
                Failure::new(failure.kind, format!("{failure} ({error})"))
            }
            _ => failure,
        });
        // A whole reply ends with its last byte, however much later the close is noticed.
        let at = if result.is_ok() { job.reply.last_read() } else { now };
        self.finish_or_resend(job, result, at);
    }

    fn end_exchange(&mut self, key: usize, outcome: Outcome, at: RunTime) {
        if let Some(job) = self.pool.detach(key, outcome.reusable) {
            self.finish_or_resend(job, outcome.result, at);
        }
    }

    /// Ends a request, unless it was refused for a field that we added and can do without.
    pub(super) fn finish_or_resend(
        &mut self,
        mut job: Box<Job>,
        result: Result<(), Failure>,
        at: RunTime,
    ) {
        let Err(failure) = &result else { return self.finish(job, Some(result), at) };
        let refused = job.fields.refused_by(failure);
        if refused.is_empty() {
            return self.finish(job, Some(result), at);
        }
        for field in refused {
            job.fields.set(field, false);
            if self.shared.drop_field(field) {
                self.send_to_writer(Message::Log(Entry::FieldDropped {
                    field: field.name().into(),
                    message: failure.message.clone(),
                }));
            }
        }
        job.request.resends.refused_field += 1;
        job.reset_attempt();
        self.start_request(job, true);
    }

    /// Without a result the request is unfinished.
    fn finish(&mut self, mut job: Box<Job>, result: Option<Result<(), Failure>>, at: RunTime) {
        self.measure_template(&job);
        if let Some(Err(failure)) = &result {
            job.note_retry_after(failure);
        }
        let evidence = match &result {
            None => Evidence::None,
            Some(Ok(())) => Evidence::Success,
            Some(Err(failure)) => Evidence::Failure(failure),
        };
        self.leave_slot(&mut job, at, evidence);
        self.store_ended(job, result, at);
    }

    /// The first warm-up reply with a prompt count shows how long the chat template is.
    fn measure_template(&self, job: &Job) {
        if self.warmup
            && job.request.question.is_none()
            && let Some(template) = &self.plan.template
            && let (Some(theirs), _) = job.reply.trace().counts()
            && let Some(ours) = job.request.asked_input_tokens
        {
            template.get_or_init(|| i64::from(theirs) - i64::from(ours));
        }
    }

    pub(super) fn store_ended(
        &mut self,
        job: Box<Job>,
        result: Option<Result<(), Failure>>,
        at: RunTime,
    ) {
        self.in_flight -= 1;
        self.dispatch_soon();
        self.send_to_writer(Message::Ended(job.end(result, at)));
    }

    /// Ends the request if its deadline has passed. Otherwise stores a checkpoint of it.
    pub(super) fn on_timer(&mut self, key: usize, index: u64) {
        let now = self.now();
        let parsed_until = self.parsed_until();
        let job = self.pool.connections.get_mut(key).and_then(|pooled| pooled.job.as_mut());
        let Some(job) = job.filter(|job| job.request.index == index) else { return };
        if parsed_until < job.deadline {
            self.timers.push(Reverse((job.deadline.min(now + CHECKPOINT_INTERVAL), key, index)));
            if let Some(checkpoint) = job.checkpoint(now) {
                self.send_to_writer(Message::Checkpoint(checkpoint));
            }
            return;
        }
        if job.cancel_after.is_some() && job.request.sent.is_some() && !job.reply.is_done() {
            if let Some(job) = self.pool.detach(key, false) {
                self.finish(job, None, now);
            }
            return;
        }
        let limit = self.plan.timeout;
        let route = &self.plan.routes[self.plan.endpoint(&job.request).route];
        let result = if job.reply.is_done() {
            job.reply.close().result
        } else if job.request.sent.is_none() {
            let silence =
                io::Error::other(format!("no answer within {}", CONNECT_TIMEOUT.min(limit)));
            let failure = route.unreachable(&silence);
            return self.fail_to_connect(key, failure);
        } else {
            Err(Failure::new(
                ErrorKind::Timeout,
                format!("the reply did not end within the timeout of {limit}"),
            ))
        };
        self.end_exchange(key, Outcome { result, reusable: false }, now);
    }

    /// Closes every connection that is in use, and records its request as unfinished.
    pub(super) fn abandon(&mut self) {
        while self.backlog.since().is_some() {
            self.parse();
        }
        let busy: Vec<usize> = self
            .pool
            .connections
            .iter()
            .filter(|(_, pooled)| pooled.job.is_some())
            .map(|(key, _)| key)
            .collect();
        let now = self.now();
        for key in busy {
            if let Some(mut job) = self.pool.detach(key, false) {
                let result =
                    if job.reply.is_done() { Some(job.reply.close().result) } else { None };
                self.finish(job, result, now);
            }
        }
    }
}
