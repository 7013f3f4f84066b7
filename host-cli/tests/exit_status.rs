//! The exit statuses. Having a test here also makes `cargo test` build the program that `tests/` runs.
#![cfg(test)]

use std::process::Command;

#[test]
fn a_wrong_call_is_2_and_a_failure_is_1() {
    for (line, status) in
        [("--help", 0), ("inspect /nonexistent", 1), ("inspect", 2), ("up a --mirror-port 5052", 2), ("push a", 2)]
    {
        let output = Command::new(env!("CARGO_BIN_EXE_ociseed")).args(line.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}");
    }
}
