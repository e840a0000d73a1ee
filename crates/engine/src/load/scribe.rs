//! Turns what workers hand over into the stored record, on a thread of its own.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokentime_record::{Entry, Nanos, Request, RunWriter, Status, WriteError};
use tokentime_wire::Trace;

use super::Plan;

/// The scribe looks for work this often, so that handing it some never costs a system call.
const REST: Duration = Duration::from_millis(50);
const RECENT_REQUESTS: usize = 64;

pub(super) enum Message {
    Ended(Box<(Request, Trace)>),
    /// What a running request has done lately.
    Stretch(Box<(Request, Trace)>),
    Log(Entry),
}

/// Running totals of the measured phase, for the progress display only.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub(super) ok: u64,
    pub(super) failed: u64,
    pub(super) missed: u64,
    pub(super) output_tokens: u64,
    pub(super) recent_ttfts: VecDeque<Nanos>,
}

impl Tally {
    fn add(&mut self, request: &Request, plan: &Plan) {
        self.missed += u64::from(plan.is_miss.as_ref().is_some_and(|is_miss| is_miss(request)));
        self.failed += u64::from(request.status == Status::Failed);
        if request.status == Status::Ok {
            self.ok += 1;
            self.output_tokens += u64::from(request.output_tokens.unwrap_or(0));
            self.recent_ttfts.extend(
                request.first_token.zip(request.sent).and_then(|(at, sent)| at.since(sent)),
            );
            if self.recent_ttfts.len() > RECENT_REQUESTS {
                self.recent_ttfts.pop_front();
            }
        }
    }
}

/// Stores messages until every sender is gone, or the disk refuses.
pub(super) fn write(
    messages: Receiver<Message>,
    writer: &mut RunWriter,
    plan: &Plan,
    tally: &Mutex<Tally>,
) -> Result<(), WriteError> {
    loop {
        match messages.try_recv() {
            Ok(Message::Ended(parts)) => {
                let request = complete(*parts, plan);
                if !request.warmup {
                    tally.lock().unwrap_or_else(PoisonError::into_inner).add(&request, plan);
                }
                writer.request(&request)?;
            }
            Ok(Message::Stretch(parts)) => writer.stretch(&complete(*parts, plan))?,
            Ok(Message::Log(Entry::FieldDropped { field, message })) => {
                writer
                    .log(&Entry::FieldDropped { field, message: plan.secrets.message(&message) })?;
            }
            Ok(Message::Log(Entry::Note { message })) => {
                writer.log(&Entry::Note { message: plan.secrets.message(&message) })?;
            }
            Ok(Message::Log(entry)) => writer.log(&entry)?,
            Err(TryRecvError::Empty) => {
                writer.flush()?;
                std::thread::park_timeout(REST);
            }
            Err(TryRecvError::Disconnected) => return writer.flush(),
        }
    }
}

fn complete((mut request, trace): (Request, Trace), plan: &Plan) -> Request {
    trace.write_to(&mut request, |text| plan.tokenizer.as_ref()?.count(text).ok());
    request.reply = request.reply.filter(|_| plan.save_text);
    let texts = [&mut request.reply, &mut request.response_id, &mut request.finish_reason];
    texts.into_iter().flatten().for_each(|text| *text = plan.secrets.hide(text));
    if let Some(failure) = &mut request.error {
        failure.message = plan.secrets.message(&failure.message);
    }
    request
}
