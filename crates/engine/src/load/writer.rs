//! Turns what workers hand over into the stored record, on a thread of its own.

use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokentime_record::{Entry, Question, Request, RunWriter, WriteError};
use tokentime_wire::Trace;

use super::Plan;
use super::progress::LiveTotals;

/// The writer polls its queue this often, so that a worker never makes a system call to wake it.
/// A longer wait would let a whole wave of replies gather in memory.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) enum Message {
    Ended(Box<(Request, Trace)>),
    /// What a running request has done since its previous checkpoint.
    Checkpoint(Box<(Request, Trace)>),
    Log(Entry),
    /// Asks for the questions that have been graded since the last such message.
    TakeGraded(Sender<Vec<Question>>),
}

/// Stores messages until every sender is gone, or the disk refuses.
pub(super) fn write(
    messages: Receiver<Message>,
    writer: &mut RunWriter,
    plan: &Plan,
    live_totals: &Mutex<LiveTotals>,
) -> Result<(), WriteError> {
    tokentime_net::lower_thread_priority();
    let live_totals = || live_totals.lock().unwrap_or_else(PoisonError::into_inner);
    let mut graded = Vec::new();
    loop {
        match messages.try_recv() {
            Ok(Message::Ended(parts)) => {
                let request = complete(*parts, plan);
                if !request.warmup {
                    live_totals().add(&request);
                    if let Some(observer) = &plan.observer {
                        observer(&request);
                    }
                }
                writer.request(&request)?;
                graded
                    .extend(request.question.map(|question| Question { reply: None, ..*question }));
            }
            Ok(Message::TakeGraded(answer)) => _ = answer.send(std::mem::take(&mut graded)),
            Ok(Message::Checkpoint(parts)) => {
                let checkpoint = complete(*parts, plan);
                if !checkpoint.warmup {
                    live_totals().add_checkpoint(&checkpoint);
                }
                writer.checkpoint(&checkpoint)?;
            }
            Ok(Message::Log(Entry::FieldDropped { field, message })) => {
                writer
                    .log(&Entry::FieldDropped { field, message: plan.secrets.message(&message) })?;
            }
            Ok(Message::Log(Entry::Note { message })) => {
                writer.log(&Entry::Note { message: plan.secrets.message(&message) })?;
            }
            Ok(Message::Log(entry)) => {
                if let Entry::Server(sample) = &entry
                    && sample.page <= Some(0)
                {
                    live_totals().totals.server_waiting = sample.waiting;
                }
                writer.log(&entry)?;
            }
            Err(TryRecvError::Empty) => {
                writer.flush()?;
                std::thread::park_timeout(POLL_INTERVAL);
            }
            Err(TryRecvError::Disconnected) => return writer.flush(),
        }
    }
}

fn complete((mut request, mut trace): (Request, Trace), plan: &Plan) -> Request {
    trace.read_text(&mut request, |text| plan.secrets.hide(text));
    trace.write_to(&mut request, |text| plan.tokenizer.as_ref()?.count(text).ok());
    request.reply = request.reply.filter(|_| plan.save_text);
    plan.secrets.hide_in(&mut request);
    request
}
