//! Starts a run's threads, so that a failure in any of them ends the run and keeps what was measured.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Scope, ScopedJoinHandle};

use super::EngineError;
use super::shared::Shared;

/// A thread of the run, whose panic becomes an error.
pub(super) struct Helper<'scope>(pub(super) ScopedJoinHandle<'scope, Result<(), EngineError>>);

impl<'scope> Helper<'scope> {
    /// If the work fails, the phase ends at once: the other threads might wait for it for ever.
    pub(super) fn spawn<E: Into<EngineError>>(
        scope: &'scope Scope<'scope, '_>,
        name: &'static str,
        phase: Option<&'scope Shared>,
        work: impl FnOnce() -> Result<(), E> + Send + 'scope,
    ) -> Result<Self, EngineError> {
        let end_phase = move || phase.into_iter().for_each(Shared::end);
        let guarded = move || {
            let result =
                catch_unwind(AssertUnwindSafe(work)).map_err(|_| EngineError::Crashed(name));
            result.and_then(|own| own.map_err(Into::into)).inspect_err(|_| end_phase())
        };
        let thread = thread::Builder::new().name(name.into()).spawn_scoped(scope, guarded);
        Ok(Self(thread.inspect_err(|_| end_phase())?))
    }

    pub(super) fn join(self) -> Result<(), EngineError> {
        self.0.join().unwrap_or(Err(EngineError::Crashed("thread")))
    }
}
