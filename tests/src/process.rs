//! Runs programs, and ends those that a test leaves running.

use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Generous: it only keeps a hang from lasting for ever.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Debug)]
pub struct Outcome {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn is_ok(&self) -> bool {
        self.code == Some(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(
            self.code == Some(code),
            "{} ended with {:?}, not {code}\n{:.2000}\n{}",
            self.command,
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Standard error holds all of `words`.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "{} does not say '{word}':\n{}", self.command, self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn prints(self, words: &[&str]) -> Self {
        for word in words {
            assert!(
                self.stdout.contains(word),
                "{} does not print '{word}':\n{}\n{}",
                self.command,
                self.stdout,
                self.stderr
            );
        }
        self
    }

    #[track_caller]
    pub fn never_says(self, word: &str) -> Self {
        assert!(!self.stderr.contains(word), "{} says '{word}':\n{}", self.command, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{}: {cause}\n{}", self.command, self.stdout))
    }
}

pub trait Run {
    /// Adds arguments that are separated by spaces.
    fn words(&mut self, line: &str) -> &mut Self;
    fn start(&mut self) -> Running;

    fn outcome(&mut self) -> Outcome {
        self.start().wait()
    }

    #[track_caller]
    fn ok(&mut self) -> Outcome {
        self.outcome().exits(0)
    }

    /// Exits with 1, and says all of `words`.
    #[track_caller]
    fn fails(&mut self, words: &[&str]) -> Outcome {
        self.outcome().exits(1).says(words).never_says("panicked")
    }

    #[track_caller]
    fn ok_with_input(&mut self, input: &str) -> Outcome {
        let mut running = self.start();
        running.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        running.wait().exits(0)
    }
}

impl Run for Command {
    fn words(&mut self, line: &str) -> &mut Self {
        self.args(line.split_whitespace())
    }

    fn start(&mut self) -> Running {
        let words = [self.get_program()].into_iter().chain(self.get_args()).map(|word| word.to_string_lossy());
        let command = words.collect::<Vec<_>>().join(" ");
        let spawned = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|cause| panic!("cannot run {command}: {cause}"));
        let (stdout, stderr) = (Capture::of(child.stdout.take().unwrap()), Capture::of(child.stderr.take().unwrap()));
        Running { command, child, stdout, stderr }
    }
}

/// Dropping it kills it.
pub struct Running {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the ID is still its own.
        unsafe { libc::kill(self.id() as i32, signal) };
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text.lock().unwrap().clone()
    }

    /// The rest of the first line of standard error that holds `words`.
    #[track_caller]
    pub fn after(&mut self, words: &str) -> String {
        eventually(&format!("'{words}' from {}", self.command), || {
            let has_ended = self.stderr.reader.as_ref().is_some_and(JoinHandle::is_finished);
            let said = self.stderr();
            let found = said.lines().find_map(|line| Some(line.split_once(words)?.1.to_owned()));
            assert!(found.is_some() || !has_ended, "{} ended before it said '{words}':\n{said}", self.command);
            found
        })
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + 3 * PATIENCE;
        while !self.has_ended() {
            assert!(Instant::now() < deadline, "{} hangs:\n{}", self.command, self.stderr());
            std::thread::sleep(Duration::from_millis(2));
        }
        let code = self.child.wait().unwrap().code();
        Outcome { command: self.command.clone(), code, stdout: self.stdout.finish(), stderr: self.stderr.finish() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

struct Capture {
    text: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let text = Arc::new(Mutex::new(String::new()));
        let shared = text.clone();
        let reader = std::thread::spawn(move || {
            let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
            while pipe.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
                shared.lock().unwrap().push_str(&String::from_utf8_lossy(&std::mem::take(&mut line)));
            }
        });
        Self { text, reader: Some(reader) }
    }

    fn finish(&mut self) -> String {
        self.reader.take().unwrap().join().unwrap();
        self.text.lock().unwrap().clone()
    }
}

/// Tries `check` until it gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(500)));
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
