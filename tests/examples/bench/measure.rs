//! Timing, memory, inputs, and the rows of the report.

use ociseed_tests::layout::{APP, Layout, noise};
use ociseed_tests::process::{Run, Running};
use ociseed_tests::tools::{HOST_ARCH, command};
use std::process::Command;
use std::time::{Duration, Instant};

pub const MIB: usize = 1 << 20;

/// Runs each once a round, in turn, and gives each one's median.
pub fn medians<const N: usize>(rounds: usize, contenders: [&dyn Fn() -> f64; N]) -> [f64; N] {
    staggered_medians(rounds, Duration::ZERO, contenders)
}

/// The pauses before the rounds are spread evenly over `period`. What ends on a clock's tick would otherwise have
/// the next contender start at the same point between two ticks each time.
pub fn staggered_medians<const N: usize>(
    rounds: usize,
    period: Duration,
    contenders: [&dyn Fn() -> f64; N],
) -> [f64; N] {
    let mut results = [const { Vec::new() }; N];
    for round in 0..rounds {
        for (own, contender) in results.iter_mut().zip(contenders) {
            pause_before(round, rounds, period);
            own.push(contender());
        }
    }
    results.map(median)
}

/// Writes out all files, so that no contender pays for another's. Then it waits for this round's share of `period`.
pub fn pause_before(round: usize, rounds: usize, period: Duration) {
    command("sync").ok();
    std::thread::sleep(period.mul_f64(round as f64 / rounds as f64));
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    command.ok();
    start.elapsed().as_secs_f64()
}

/// The most anonymous memory that `process` has until `is_over`, in MiB, sampled every 2 ms.
pub fn peak_memory(process: &mut Running, is_over: impl Fn() -> bool) -> f64 {
    let mut peak = 0.0f64;
    while !process.has_ended() && !is_over() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<f64>().ok());
        peak = peak.max(kib.unwrap_or_default() / 1024.0);
        std::thread::sleep(Duration::from_millis(2));
    }
    peak
}

/// An image that prints `message`, with `mib` MiB in `layers` layers that do not compress.
pub fn image_of(mib: usize, layers: usize, message: &str) -> Layout {
    let mut layout = Layout::default();
    let mut all: Vec<_> = (0..layers)
        .map(|number| layout.layer(&[(&format!("ballast-{number}"), &noise(number as u64, mib * MIB / layers))]))
        .collect();
    all.push(layout.layer(&[("hello", ociseed_tests::tools::hello_program())]));
    all.push(layout.layer(&[("message", message.as_bytes())]));
    layout.name(&layout.image(HOST_ARCH, &all), APP);
    layout
}

/// Each has a layer of 10 KiB of its own, and they all share one more. A hundred tags make a repository.
pub fn many_images(count: u64) -> Layout {
    let mut layout = Layout::default();
    let shared = layout.layer(&[("hello", ociseed_tests::tools::hello_program())]);
    let mut images = Vec::new();
    for number in 0..count {
        let layers = [shared.clone(), layout.layer(&[("data", &noise(number, 10 << 10))])];
        images.push((
            layout.image(HOST_ARCH, &layers),
            format!("example.com/team/app-{}:{}", number / 100, number % 100),
        ));
    }
    layout.name_all(images);
    layout
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

impl Target {
    fn judge(&self, value: f64) -> String {
        let (words, is_met) = match *self {
            Self::AtLeast(bound) => (format!("at least {bound}"), value >= bound),
            Self::AtMost(bound) => (format!("at most {bound}"), value <= bound),
            Self::None => return String::new(),
        };
        format!("{words}: {}", if is_met { "met" } else { "**missed**" })
    }
}

fn figure(value: f64, unit: &str) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|bound| value < **bound).count();
    format!("{value:.decimals$} {unit}").trim_end().into()
}

pub fn compare(measure: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), ratio: f64, target: Target) {
    println!(
        "| {measure} | {} | {peer}: {} | {} | {} |",
        figure(ours, unit),
        figure(theirs, unit),
        figure(ratio, ""),
        target.judge(ratio)
    );
}

pub fn state(measure: &str, unit: &str, value: f64, target: Target) {
    println!("| {measure} | {} | | | {} |", figure(value, unit), target.judge(value));
}
