//! What a person at a terminal sees of `up`.

use crate::site::{Site, app};
use libtest_mimic::Trial;
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("script")] => each_step_is_marked_as_done_or_failed]
}

fn each_step_is_marked_as_done_or_failed() {
    let (site, layout) = (Site::new("terminal", "restricted"), app("hello"));
    let up = format!("$OCISEED up layout -n terminal --port {} --no-probe --carrier a.io/absent:1", site.port);
    let mut terminal = site.cluster.aim(layout.shell(&format!(r#"script -qec "{up}" /dev/null"#)));
    let shown = terminal.env("TERM", "xterm").outcome().exits(1).stdout;
    for words in
        ["✓ Checking the cluster", "✓ Uploading", "✗ Starting the seed on node1", "✗ Starting the seed on node2"]
    {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    // The second is the progress bar's own style, which must never show.
    assert!(!shown.contains("✓ Starting") && !shown.contains('░'), "{shown}");
    site.assert_as_found();
}
