//! What the stages report while they work. Only the command layer decides how it is shown.

use crate::problem::{Failures, Problem};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use tokio::sync::oneshot;

#[derive(Debug)]
pub enum Event {
    /// A new piece of work starts.
    Step(String),
    /// A step that moves this many bytes.
    Transfer(String, u64),
    Advanced(u64),
    /// The current step has not succeeded, but the work goes on.
    Failed,
    Note(String),
    Warning(String),
    /// `--keep-going` goes on without these. The run then fails at its end.
    LeftOut(Failures),
    /// Something is about to be lost. The answer is dropped if there is nobody to ask.
    Question(String, oneshot::Sender<bool>),
    /// Shown with `--verbose`.
    Detail(String),
}

#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    pub fn new(show: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(show))
    }

    pub fn ignored() -> Self {
        Self::new(drop)
    }

    /// For work whose steps may run several times.
    pub fn with_each_warning_once(&self) -> Self {
        let (show, shown) = (self.0.clone(), Mutex::new(BTreeSet::new()));
        Self::new(move |event| match &event {
            Event::Warning(text) if shown.lock().is_ok_and(|mut shown| !shown.insert(text.clone())) => {}
            _ => show(event),
        })
    }

    /// For work that goes on beside other work, which has the progress bar.
    pub fn without_progress(&self) -> Self {
        let show = self.0.clone();
        Self::new(move |event| match event {
            Event::Transfer(..) | Event::Advanced(_) => {}
            _ => show(event),
        })
    }

    pub fn step(&self, text: impl Into<String>) {
        self.0(Event::Step(text.into()));
    }

    pub fn transfer(&self, text: impl Into<String>, bytes: u64) {
        self.0(Event::Transfer(text.into(), bytes));
    }

    pub fn advanced(&self, bytes: u64) {
        self.0(Event::Advanced(bytes));
    }

    pub fn failed(&self) {
        self.0(Event::Failed);
    }

    pub fn note(&self, text: impl Into<String>) {
        self.0(Event::Note(text.into()));
    }

    pub fn warning(&self, text: impl Into<String>) {
        self.0(Event::Warning(text.into()));
    }

    /// Returns if the `loss` has no details, `is_confirmed` by a flag, or the user agrees to it.
    pub async fn confirm(&self, loss: Problem, is_confirmed: bool) -> Result<(), Problem> {
        if loss.details.is_empty() {
            return Ok(());
        }
        if is_confirmed {
            self.warning(Problem { hints: Vec::new(), ..loss }.to_string());
            return Ok(());
        }
        let (sender, answer) = oneshot::channel();
        self.0(Event::Question(loss.to_string(), sender));
        match answer.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Problem::new("nothing was changed")),
            Err(_) => {
                Err(loss.hint("nothing was changed, since there is no terminal to ask on; --yes goes on all the same"))
            }
        }
    }

    pub fn left_out(&self, failures: Failures) {
        self.0(Event::LeftOut(failures));
    }

    pub fn detail(&self, text: impl Into<String>) {
        self.0(Event::Detail(text.into()));
    }
}
