// SPDX-License-Identifier: GPL-2.0

//! The trace format and the baselines.

use crate::baseline::Pieces;
use crate::trace::{Read, Trace};

fn single_blocks(blocks: impl IntoIterator<Item = (u32, u64)>) -> Trace {
    let mut trace = Trace::default();
    for (file, block) in blocks {
        let blocks = block..block + 1;
        trace.push(Read { file, blocks });
    }
    trace
}

#[test]
fn a_read_covers_every_block_that_it_touches() {
    let text = "# comment\n\na 4095 2\n[second]\n my file\t1M  8k\r\na 0 1\n";
    let trace = Trace::parse(text.as_bytes()).unwrap();
    let names: Vec<_> = trace.phases.iter().map(|phase| &phase.name).collect();
    assert_eq!(names, ["start", "second"]);
    let reads: Vec<_> = trace.reads().map(|r| (r.file, r.blocks.clone())).collect();
    assert_eq!(reads, [(0, 0..2), (1, 256..258), (0, 0..1)]);
}

#[test]
fn a_bad_trace_is_refused_with_the_line_and_the_cause() {
    for (text, message) in [
        (&b"a 0 1\na 0"[..], "line 2: expected FILE OFFSET LENGTH"),
        (b"a -1 1", "line 1: '-1' is not a size"),
        (b"a 99999999T 1", "line 1: '99999999T' is not a size"),
        (b"a 0 0", "line 1: the length must be"),
        (b"a 18446744073709551615 1", "line 1: the read ends beyond"),
        (b"\xff 0 1", "line 1: stream did not contain valid UTF-8"),
        (b"[nothing]", "the trace has no reads"),
    ] {
        let error = Trace::parse(text).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn baselines_on_a_loop_of_three_in_a_cache_of_two() {
    let pieces = Pieces::new(&single_blocks((0..12).map(|time| (0, time % 3))));
    assert_eq!(pieces.lru(2), [0]);
    assert_eq!(pieces.optimum(2), [6]);
    assert_eq!(pieces.lru(3), [9]);
}

#[test]
fn s3_fifo_keeps_what_is_read_again_through_a_scan() {
    let (hot, scan) = (
        || (0..8).map(|block| (0, block)),
        |file| (0..40).map(move |block| (file, block)),
    );
    // The first scan fills the cache. The hot set then comes back from the ghost queue.
    let reads = scan(1)
        .chain(hot())
        .chain(hot())
        .chain(hot())
        .chain(scan(2));
    let mut trace = single_blocks(reads);
    trace.begin_phase("again");
    hot().for_each(|(file, block)| {
        trace.push(Read {
            file,
            blocks: block..block + 1,
        })
    });
    let pieces = Pieces::new(&trace);
    assert_eq!(pieces.s3_fifo(20)[1], 8);
    assert_eq!(pieces.lru(20), [16, 0]);
}

#[test]
fn pieces_stand_for_their_blocks() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut trace = Trace::default();
    for _ in 0..2000 {
        let (file, start) = (rng.u32(..20), 8 * rng.u64(..4));
        let blocks = start..start + 8 * rng.u64(1..4);
        trace.push(Read { file, blocks });
    }
    let blocks = trace
        .reads()
        .flat_map(|read| read.blocks.clone().map(|block| (read.file, block)));
    let (pieces, blocks) = (Pieces::new(&trace), Pieces::new(&single_blocks(blocks)));
    assert_eq!(pieces.lru(320), blocks.lru(320));
    assert_eq!(pieces.optimum(323), blocks.optimum(323));
    assert!(pieces.optimum(320) > pieces.lru(320));
}
