// SPDX-License-Identifier: GPL-2.0

//! Times the instrumentation alone, for the benchmark, with whatever events are enabled. Each loop
//! repeats the clock readings, counters and events that the backend has on one of its paths.

use crate::store::metrics::{Flow, Flows, Metrics, Timed, Timer};
use crate::sys::{
    fscache,
    thread::now,
    trace::{self, Span},
};
use core::hint::black_box;
use kernel::prelude::*;

const ROUNDS: u64 = 1000;
const LEN: u64 = 4096;

fn span() -> Span {
    black_box(Span {
        ino: 1,
        offset: 0,
        len: LEN,
        dev: 0,
        req: 1,
    })
}

/// Logs the nanoseconds that `path` takes.
fn report(name: &str, path: impl Fn()) {
    let started = now();
    (0..ROUNDS).for_each(|_| path());
    pr_info!("larder-bench: {name} {}\n", (now() - started) / ROUNDS);
}

#[kunit_tests(bench_probe_cost)]
mod tests {
    use super::*;

    #[test]
    fn each_path() -> Result {
        let (metrics, volume) = (Metrics::new()?, Flows::<4>::new()?);
        let count = |flow| {
            metrics.flows.add(flow, LEN);
            volume.add(flow, LEN);
        };
        report("hit", || {
            let mut timer = Timer::new(metrics.finish(Timed::Lookup, now()));
            let span = span();
            fscache::count_read();
            trace::read_start(|| (metrics.trace_id(&mut timer), span, c""));
            count(Flow::Hit);
            metrics.finish(Timed::Read, timer.started);
            trace::read_done(|| (metrics.trace_id(&mut timer), span, c"ok"));
        });
        report("miss", || {
            count(Flow::Miss);
            metrics.finish(Timed::Lookup, now());
            trace::miss(|| (span(), c"absent"));
        });
        report("bypass", || {
            black_box(now());
            metrics.flows.add(Flow::Bypassed, LEN);
            trace::bypass(|| (span(), c"writer"));
        });
        report("fill", || {
            let mut timer = Timer::new(now());
            trace::fill_start(|| (metrics.trace_id(&mut timer), span(), c""));
            metrics.flows.add(Flow::Stored, LEN);
            fscache::count_write();
            metrics.finish(Timed::Fill, timer.started);
            trace::fill_done(|| (metrics.trace_id(&mut timer), span(), c"ok"));
        });
        report("commit", || {
            let mut timer = Timer::new(now());
            trace::commit_start(|| (metrics.trace_id(&mut timer), LEN, Ok(())));
            metrics.finish(Timed::Commit, timer.started);
            trace::commit_done(|| (metrics.trace_id(&mut timer), LEN, Ok(())));
        });
        report("note", || trace::lookup(|| (span(), c"found")));

        assert_eq!(metrics.flows.get(Flow::Hit), (ROUNDS * LEN, ROUNDS));
        let lookups = metrics.latency(Timed::Lookup).buckets;
        assert_eq!(lookups.iter().sum::<u64>(), 2 * ROUNDS);
        Ok(())
    }
}
