// SPDX-License-Identifier: GPL-2.0

//! The command as a user runs it.

use std::path::Path;
use std::process::{Command, Output};

fn run(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_larder-replay"));
    command.args(arguments).output().unwrap()
}

fn output_of(arguments: &[&str]) -> String {
    let output = run(arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_printed_trace_replays_like_the_generated_one() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("epochs.trace");
    std::fs::write(&path, output_of(&["--generate", "epochs", "--print"])).unwrap();
    let generated = output_of(&["--generate", "epochs"]);
    let replayed = output_of(&[path.to_str().unwrap()]);
    assert_eq!(generated, replayed);
    assert!(replayed.contains("0.0%    80.0%  epoch 5"), "{replayed}");
}

#[test]
fn the_seed_decides_the_trace() {
    let trace = |seed| output_of(&["--generate", "shuffled", "--print", "--seed", seed]);
    assert!(trace("1") == trace("1"));
    assert!(trace("1") != trace("2"));
}

#[test]
fn bad_arguments_are_refused_with_the_cause() {
    for (arguments, cause) in [
        ("/no/such/trace", "/no/such/trace: No such file"),
        ("-", "the trace has no reads"),
        ("--generate zipf --size 63M", "from 64M to 64T"),
        ("--generate zipf --file-size 2M-1M", "must come first"),
        ("--generate zipf --read-ahead 0", "must not be zero"),
        ("--generate zipf --size 64T", "too many requests"),
        ("--generate nothing", "possible values"),
    ] {
        let output = run(&arguments.split(' ').collect::<Vec<_>>());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success());
        assert!(message.contains(cause), "{message}");
    }
}
