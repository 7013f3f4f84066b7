//! Tells which old layers a new one resembles, before the work of a patch is spent on them.

use super::anchors::{Anchors, LEAST_RARITY, is_rare};
use crate::base::Base;
use crate::deflate::parse::{Parser, Segment};
use crate::pipeline;
use std::io::{self, Read};

const MOST_HASHES: usize = 64 << 10;
/// An old layer is worth depending on if it has one in so many of the new anchors.
const LEAST_SHARE: usize = 25;

/// An even sample of a layer's anchors.
pub struct Sketch {
    rarity: u32,
    hashes: Vec<u64>,
}

impl Sketch {
    pub fn of(layer: &mut dyn Read) -> io::Result<Self> {
        let mut parser = Parser::new(layer)?;
        let mut sketch = Self { rarity: LEAST_RARITY, hashes: Vec::new() };
        let hashes_of = |segment: Segment| {
            let anchors = Anchors::new(segment.window.segment(), 0, LEAST_RARITY);
            Ok(anchors.map(|anchor| anchor.hash).collect())
        };
        pipeline::in_order(
            || parser.segment(),
            hashes_of,
            |hashes| {
                sketch.add(hashes);
                Ok(())
            },
        )?;
        Ok(sketch)
    }

    fn add(&mut self, hashes: Vec<u64>) {
        self.hashes.extend(hashes.into_iter().filter(|hash| is_rare(*hash, self.rarity)));
        while self.hashes.len() > MOST_HASHES && self.rarity < u64::BITS - 1 {
            self.rarity += 1;
            self.hashes.retain(|hash| is_rare(*hash, self.rarity));
        }
        self.hashes.truncate(MOST_HASHES);
    }

    /// For each of `bases`, whether a patch would draw on it. What several of them have counts for the first.
    pub fn resembles(&self, bases: &[&Base]) -> Vec<bool> {
        let mut unclaimed = self.hashes.clone();
        let mut answers = Vec::new();
        for base in bases {
            let index = base.index();
            let comparable = self.hashes.iter().filter(|hash| is_rare(**hash, index.rarity)).count();
            let shared = unclaimed.extract_if(.., |hash| index.find(*hash).is_some()).count();
            answers.push(shared * LEAST_SHARE > comparable);
        }
        answers
    }
}
