//! Shows events as bars on a terminal and as plain lines elsewhere.

use crate::cli::{Output, OutputFormat};
use anyhow::{Context, Result};
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use ociseed_base::{Event, Events, Failures, count};
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const SPINNER: &str = "{spinner} {wide_msg}";
const BAR: &str = "{spinner} {msg} [{bar:24}] {bytes}/{total_bytes} {bytes_per_sec}, {eta} left";
/// How often a long transfer is reported where there is no bar.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Terminal {
    format: OutputFormat,
    pub quiet: bool,
    verbose: bool,
    has_bars: bool,
    step: Arc<Mutex<Option<Step>>>,
    left_out: Arc<Mutex<Failures>>,
}

struct Step {
    bar: ProgressBar,
    reported: Instant,
}

impl Terminal {
    pub fn new(output: &Output) -> Self {
        let has_bars = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb");
        Self {
            format: output.output,
            quiet: output.quiet,
            verbose: output.verbose > 0,
            has_bars,
            step: Arc::default(),
            left_out: Arc::default(),
        }
    }

    pub fn events(&self) -> Events {
        let terminal = self.clone();
        Events::new(move |event| terminal.show(event))
    }

    pub fn is_json(&self) -> bool {
        self.format == OutputFormat::Json
    }

    /// Prints a command's result, in the form that was asked for.
    pub fn result(&self, json: &serde_json::Value, text: &str) -> Result<()> {
        if !self.is_json() {
            return self.raw(printable(text).as_bytes());
        }
        let mut json = json.clone();
        let mut failed = Vec::new();
        for (name, problem) in self.failures().0 {
            failed.push(serde_json::json!({"name": name, "error": problem.lines().join("\n")}));
        }
        if !failed.is_empty() {
            json["failed"] = failed.into();
        }
        self.raw(format!("{json:#}\n").as_bytes())
    }

    /// Prints Kubernetes objects one at a time, as YAML documents or as one JSON list. Gives the number of bytes.
    pub fn objects(&self, objects: impl Iterator<Item = Result<serde_json::Value>>) -> Result<u64> {
        let is_json = self.is_json();
        let mut written = 0;
        for object in objects {
            let text = match (is_json, written) {
                (true, 0) => format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [\n{}", object?),
                (true, _) => format!(",\n{}", object?),
                (false, _) => format!("---\n{}", ociseed_base::yaml::to_string(&object?)?),
            };
            self.raw(text.as_bytes())?;
            written += text.len() as u64;
        }
        self.raw(if is_json { b"\n]}\n" } else { b"" })?;
        Ok(written)
    }

    /// A closed pipe is not a failure: the reader has what it wanted.
    pub fn raw(&self, bytes: &[u8]) -> Result<()> {
        self.finish();
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("cannot write to standard output"),
        }
    }

    fn failures(&self) -> Failures {
        self.left_out.lock().map(|failures| failures.clone()).unwrap_or_default()
    }

    pub fn require_nothing_left_out(&self) -> Result<()> {
        let failures = self.failures();
        let heading = format!("the job is done without {}:", count(failures.0.len(), "image"));
        self.finish();
        if failures.0.is_empty() { Ok(()) } else { Err(failures.under(heading).into()) }
    }

    pub fn error(&self, error: &anyhow::Error) {
        self.take_step();
        write_line(&format!("error: {error:#}"));
    }

    pub fn finish(&self) {
        self.end_step('✓');
    }

    /// Leaves a line for the current step where it had only a bar.
    fn end_step(&self, mark: char) {
        let Some((bar, bytes_moved)) = self.take_step() else { return };
        if !self.has_bars {
            return;
        }
        let size = if bar.length().is_some() { format!("{}, ", HumanBytes(bytes_moved)) } else { String::new() };
        write_line(&format!("{mark} {} ({size}{:.1} s)", bar.message(), bar.elapsed().as_secs_f32()));
    }

    /// Also gives the bytes that it moved.
    fn take_step(&self) -> Option<(ProgressBar, u64)> {
        let bar = self.step.lock().ok()?.take()?.bar;
        let moved = bar.position();
        bar.finish_and_clear();
        Some((bar, moved))
    }

    fn show(&self, event: Event) {
        match event {
            Event::Warning(text) => self.line(&format!("warning: {text}")),
            Event::LeftOut(failures) => self.leave_out(failures),
            Event::Question(text, answer) => {
                // With nobody to ask, the answer is dropped, which means no.
                if io::stdin().is_terminal() && io::stderr().is_terminal() {
                    self.finish();
                    write_line(&text);
                    let _ = io::stderr().write_all(b"Go on? [y/N] ");
                    // In a thread, so that the run's lock is renewed meanwhile, and Ctrl-C is heard.
                    std::thread::spawn(|| answer.send(reads_yes()));
                }
            }
            _ if self.quiet => {}
            Event::Detail(text) if self.verbose => self.line(&text),
            Event::Detail(_) => {}
            Event::Note(text) => self.line(&text),
            Event::Step(text) => self.start(&text, None),
            Event::Transfer(text, size) => self.start(&text, Some(size)),
            Event::Failed => self.end_step('✗'),
            Event::Advanced(bytes) => self.advance(bytes),
        }
    }

    fn leave_out(&self, failures: Failures) {
        for (name, _) in &failures.0 {
            self.line(&format!("warning: going on without {name}"));
        }
        if let Ok(mut left_out) = self.left_out.lock() {
            left_out.0.extend(failures.0);
        }
    }

    fn start(&self, text: &str, size: Option<u64>) {
        self.finish();
        // Each setter draws, so it stays hidden until it has its style.
        let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
        if let Ok(style) = ProgressStyle::with_template(if size.is_some() { BAR } else { SPINNER }) {
            bar.set_style(style.progress_chars("=> "));
        }
        bar.set_message(printable(text));
        if self.has_bars {
            bar.set_draw_target(ProgressDrawTarget::stderr());
            bar.enable_steady_tick(Duration::from_millis(100));
        } else if let Some(size) = size {
            write_line(&format!("{text} ({})", HumanBytes(size)));
        } else {
            write_line(text);
        }
        if let Ok(mut step) = self.step.lock() {
            *step = Some(Step { bar, reported: Instant::now() });
        }
    }

    fn advance(&self, bytes: u64) {
        let Ok(mut step) = self.step.lock() else { return };
        let Some(Step { bar, reported }) = step.as_mut() else { return };
        bar.inc(bytes);
        if !self.has_bars && reported.elapsed() >= PLAIN_INTERVAL {
            *reported = Instant::now();
            let done = HumanBytes(bar.position());
            let rate = HumanBytes(bar.per_sec() as u64);
            write_line(&format!("  {done} at {rate}/s, {} left", HumanDuration(bar.eta())));
        }
    }

    fn line(&self, text: &str) {
        match self.step.lock().ok().and_then(|step| Some(step.as_ref()?.bar.clone())) {
            Some(bar) => bar.suspend(|| write_line(text)),
            None => write_line(text),
        }
    }
}

fn reads_yes() -> bool {
    let line = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    matches!(line.trim().to_lowercase().as_str(), "y" | "yes")
}

fn write_line(text: &str) {
    let _ = io::stderr().write_all(format!("{}\n", printable(text.trim_end())).as_bytes());
}

/// Messages quote archives and clusters, which must not be able to steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { '?' } else { c }).collect()
}
