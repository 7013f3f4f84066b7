//! A cold pull and a push beside crane, against a registry that is a round trip of 50 ms away.

use crate::measure::{MIB, Target, compare, medians, seconds};
use ociseed_tests::layout::{Layout, noise};
use ociseed_tests::process::Run;
use ociseed_tests::stand_in::{Quirk, StandIn};
use ociseed_tests::tools::HOST_ARCH;
use std::time::Duration;

const ROUND_TRIP: Duration = Duration::from_millis(50);
const ROUNDS: usize = 5;

pub fn run() {
    images("one image of 200 MiB", 1, 10, 20 * MIB);
    images("20 images of 10 MiB", 20, 5, 2 * MIB);
}

fn images(what: &str, count: u64, layers: u64, layer_bytes: usize) {
    let registry = StandIn::with_round_trip(ROUND_TRIP);
    // crane pushes one layout at a time.
    let layouts = Vec::from_iter((0..count).map(|number| {
        let mut layout = Layout::default();
        let own = (0..layers).map(|layer| layout.layer(&[("data", &noise(number * layers + layer, layer_bytes))]));
        layout.name(&layout.image(HOST_ARCH, &Vec::from_iter(own)), &format!("a.io/app-{number}:1"));
        layout
    }));
    let time = |before: &str, script: &str| {
        layouts[0].shell(before).ok();
        registry.set(&[Quirk::Tokens]);
        let names = Vec::from_iter((0..count).map(|number| format!("{}/a.io/app-{number}:1", registry.address)));
        let mut command = layouts[0].shell(script);
        command.arg(&registry.address).args(layouts.iter().map(Layout::path)).env("NAMES", names.join(" "));
        seconds(&mut command)
    };
    let push = |script: &str| {
        registry.empty();
        time("", script)
    };
    let [ours, crane] = medians(
        ROUNDS,
        [&|| push(r#"$OCISEED push "$@" --to $0 --plain-http"#), &|| {
            push("for name in $NAMES; do crane push $1 $name; shift; done")
        }],
    );
    compare(&format!("`push`: speed, {what}"), "s", ours, ("crane push", crane), crane / ours, Target::AtLeast(1.0));

    let pull = |script: &str| time("rm -rf .cache pulled", script);
    let [ours, crane] = medians(
        ROUNDS,
        [&|| pull("$OCISEED pack $(printf 'docker://%s ' $NAMES) --plain-http --to pulled"), &|| {
            pull("crane pull --format oci $NAMES pulled")
        }],
    );
    compare(
        &format!("`pack`: speed, cold, {what}"),
        "s",
        ours,
        ("crane pull", crane),
        crane / ours,
        Target::AtLeast(1.0),
    );
}
