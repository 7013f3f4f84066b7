//! Decides whether a broken stream is tried again.

use std::time::Duration;

/// In a row, without getting any further.
const MAX_TRIES: u32 = 6;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// How far a try got before it broke.
#[derive(Clone, Copy)]
pub enum Reach {
    /// The seed answered, and lacked this many bytes.
    Opened(u64),
    /// There was no answer, as while an API server restarts.
    Silence,
    Refusal,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    TryAfter(Duration),
    /// No stream was ever open.
    FallBack,
    GiveUp,
}

#[derive(Default)]
pub struct Tries {
    least_left: Option<u64>,
    fruitless: u32,
    /// Since the seed last answered.
    silence: Duration,
}

impl Tries {
    /// Another pod's stream has been open, so streams do work here.
    pub fn note_that_streams_work(&mut self) {
        self.least_left.get_or_insert(u64::MAX);
    }

    /// Once a stream has been open, silence is borne for `patience`, since giving up loses all that was sent.
    pub fn after(&mut self, reach: Reach, took: Duration, patience: Duration) -> Next {
        let was_open = self.least_left.is_some();
        match reach {
            Reach::Opened(left) => {
                if self.least_left.is_none_or(|least| left < least) {
                    self.least_left = Some(left);
                    self.fruitless = 0;
                }
                self.fruitless += 1;
                self.silence = Duration::ZERO;
            }
            Reach::Refusal if !was_open => return Next::FallBack,
            Reach::Silence if was_open => {
                let pause = self.silence.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                self.silence += took + pause;
                return if self.silence > patience { Next::GiveUp } else { Next::TryAfter(pause) };
            }
            Reach::Silence | Reach::Refusal => self.fruitless += 1,
        }
        if self.fruitless < MAX_TRIES {
            return Next::TryAfter(SHORTEST_PAUSE * (1 << (self.fruitless - 1)));
        }
        if self.least_left.is_some() { Next::GiveUp } else { Next::FallBack }
    }
}

#[cfg(test)]
mod tests {
    use super::{Next::*, Reach::*, *};

    /// The number of the try after which it stops, and how.
    fn end_of(reaches: impl IntoIterator<Item = Reach>) -> Option<(usize, Next)> {
        let mut tries = Tries::default();
        let nexts = reaches.into_iter().map(|reach| tries.after(reach, Duration::ZERO, Duration::from_secs(60)));
        (1..).zip(nexts).find(|(_, next)| !matches!(next, TryAfter(_)))
    }

    #[test]
    fn only_progress_and_outages_earn_more_tries() {
        assert_eq!(end_of([Refusal]), Some((1, FallBack)));
        assert_eq!(end_of([Silence; 9]), Some((6, FallBack)));
        assert_eq!(end_of([Opened(5); 9]), Some((6, GiveUp)));
        assert_eq!(end_of([Opened(5)].into_iter().chain([Refusal; 9])), Some((6, GiveUp)));
        assert_eq!(end_of((0..99).rev().map(Opened)), None);
        // Pauses of 0.2, 0.2, 0.4, 0.8 and 1.6 seconds, and then of 3.
        assert_eq!(end_of([Opened(5)].into_iter().chain([Silence; 99])), Some((25, GiveUp)));
        assert_eq!(end_of((0..9).rev().flat_map(|left| [Opened(left)].into_iter().chain([Silence; 20]))), None);
    }
}
