//! Turns what workers hand over into the stored record, on a thread of its own.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokentime_record::{Entry, Request, RunWriter, WriteError};
use tokentime_wire::Trace;

use super::Plan;
use super::tally::Tally;

/// The scribe looks for work this often, so that handing it some never costs a system call.
const REST: Duration = Duration::from_millis(50);

pub(super) enum Message {
    Ended(Box<(Request, Trace)>),
    /// What a running request has done lately.
    Stretch(Box<(Request, Trace)>),
    Log(Entry),
}

/// Stores messages until every sender is gone, or the disk refuses.
pub(super) fn write(
    messages: Receiver<Message>,
    writer: &mut RunWriter,
    plan: &Plan,
    tally: &Mutex<Tally>,
) -> Result<(), WriteError> {
    let tally = || tally.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        match messages.try_recv() {
            Ok(Message::Ended(parts)) => {
                let request = complete(*parts, plan);
                if !request.warmup {
                    tally().add(
                        &request,
                        plan.is_miss.as_ref().is_some_and(|is_miss| is_miss(&request)),
                    );
                }
                writer.request(&request)?;
            }
            Ok(Message::Stretch(parts)) => {
                let stretch = complete(*parts, plan);
                if !stretch.warmup {
                    tally().add_stretch(&stretch);
                }
                writer.stretch(&stretch)?;
            }
            Ok(Message::Log(Entry::FieldDropped { field, message })) => {
                writer
                    .log(&Entry::FieldDropped { field, message: plan.secrets.message(&message) })?;
            }
            Ok(Message::Log(Entry::Note { message })) => {
                writer.log(&Entry::Note { message: plan.secrets.message(&message) })?;
            }
            Ok(Message::Log(entry)) => {
                if let Entry::Server(sample) = &entry {
                    tally().totals.server_waiting = sample.waiting;
                }
                writer.log(&entry)?;
            }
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
