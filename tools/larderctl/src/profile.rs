// SPDX-License-Identifier: GPL-2.0

//! Who uses the cache, and what another size would give, from the module's tracepoints.
//!
//! Events come from `ring`, and `reads` joins them into reads. Each read goes to the rankings, to
//! the sample, and to the saved trace. At the end `forecast` replays the sample.

mod calls;
mod events;
mod forecast;
mod page;
mod paths;
mod ranking;
mod reads;
mod report;
mod ring;
mod sample;
#[cfg(test)]
mod tests;
mod text;
mod usage;

use crate::kernel::counters::Stats;
use crate::mounts::Mounts;
use crate::output::{notice, printable, Exit, Output};
use crate::record::job::{self, Job};
use crate::units::{parse_bytes, parse_period};
use anyhow::{ensure, Context, Result};
use calls::Calls;
use clap::ValueHint;
use nix::errno::Errno;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use reads::{Outcome, Read, Reads};
use report::Profile;
use ring::Rings;
use sample::Sample;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use usage::Usage;

pub const AFTER_HELP: &str = "\
Examples:
  larderctl profile --for 1d --html profile.html
  larderctl profile -- python3 train.py --epochs 3
  larderctl profile --for 10m --top 50 --json
  larderctl profile --for 1h --trace reads.txt";

/// How long an event may wait in its buffer. A buffer that is filling up ends the wait sooner.
const ROUND_MILLISECONDS: u16 = 200;
/// A mount's counters of calls go when it is unmounted, so they are read this often.
const CALLS_INTERVAL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// Watch for this long, such as 90s, 15m or 1d; by default until Ctrl-C
    #[arg(long = "for", value_name = "TIME", value_parser = parse_time, conflicts_with = "command")]
    time: Option<Duration>,
    /// List this many directories, files, users and cgroups
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Also write the report as one web page
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// Save every hit and miss, for larder-replay
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    trace: Option<PathBuf>,
    /// The buffer of events for each CPU; raise it if events are lost
    #[arg(long, value_name = "SIZE", value_parser = parse_buffer)]
    buffer: Option<usize>,
    /// Watch while this runs
    #[arg(last = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn parse_time(text: &str) -> Result<Duration> {
    let seconds = parse_period(text)?;
    ensure!(seconds > 0, "the least is 1s");
    Ok(Duration::from_secs(seconds))
}

fn parse_buffer(text: &str) -> Result<usize> {
    let bytes = parse_bytes(text).filter(|bytes| (16 << 10..=1 << 30).contains(bytes));
    Ok(bytes.context("expected a size from 16K to 1G")? as usize)
}

pub fn run(arguments: &Arguments, output: Output) -> Result<Exit> {
    let stats = Stats::of_running_cache()?;
    let mut watch = Watch::new(&stats, arguments.buffer)?;
    let open = |path: &Option<PathBuf>| path.as_deref().map(Saved::open).transpose();
    let (mut page, mut trace) = (open(&arguments.html)?, open(&arguments.trace)?);
    if let (Some(page), Some(trace)) = (&page, &trace) {
        ensure!(!page.is(trace)?, "--html and --trace name the same file");
    }

    let usual_signals = SigSet::thread_get_mask()?;
    watch.start()?;
    let mut end = End::prepare(arguments, output)?;
    if let Some(trace) = &mut trace {
        trace.write(|file| writeln!(file, "# Saved by larderctl profile: FILE OFFSET LENGTH"));
    }
    // Whatever fails, the job goes on, and what has been learnt is reported.
    let failure = watch
        .until(&mut end, &mut trace)
        .and(watch.stop(&mut trace))
        .err();
    let watched = watch.close();
    let status = end.wait()?;
    // Without a job they stay blocked: `timeout` sends its signal twice, which would lose the report.
    if status.is_some() {
        usual_signals.thread_set_mask()?;
    }

    let mut profile = Profile::new(watched, &stats, arguments.top);
    profile.exit_status = status.map(job::shell_status);
    let failure = failure.map(|error| format!("the profile is incomplete: {error:#}"));
    profile.errors.extend(failure);
    if let Some(page) = &mut page {
        page.write(|file| file.write_all(page::render(&profile).as_bytes()));
    }
    let saved = [page, trace].into_iter().flatten();
    profile.errors.extend(saved.filter_map(Saved::failure));
    profile.errors.iter().for_each(notice);
    let exit = output.report(&profile);
    let exit = exit.unwrap_or_else(|error| output.failure(&error));
    match status {
        Some(status) if !status.success() => job::end_like(status),
        _ => Ok(exit),
    }
}

/// What ends the watch.
enum End {
    Job(Job),
    SignalOrTime(SignalFd, Option<Duration>),
}

impl End {
    fn prepare(arguments: &Arguments, output: Output) -> Result<Self> {
        if !arguments.command.is_empty() {
            return Ok(Self::Job(Job::start(&arguments.command, None, output)?));
        }
        // Not SIGHUP: a blocked signal is delivered even under nohup.
        let signals = SigSet::from(Signal::SIGINT) | Signal::SIGTERM;
        signals.thread_block()?;
        let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
        notice("watching the reads of cached mounts; Ctrl-C stops that and prints the report");
        Ok(Self::SignalOrTime(signals, arguments.time))
    }

    fn signals(&self) -> BorrowedFd<'_> {
        match self {
            Self::Job(job) => job.signals(),
            Self::SignalOrTime(signals, _) => signals.as_fd(),
        }
    }

    fn has_come(&mut self, has_signal: bool, elapsed: Duration) -> Result<bool> {
        Ok(match self {
            Self::Job(job) => has_signal && job.take_signal()?,
            Self::SignalOrTime(signals, _) if has_signal => signals.read_signal()?.is_some(),
            Self::SignalOrTime(_, time) => time.is_some_and(|time| elapsed >= time),
        })
    }

    fn wait(self) -> Result<Option<ExitStatus>> {
        match self {
            Self::Job(mut job) => job.wait().map(Some),
            Self::SignalOrTime(..) => Ok(None),
        }
    }
}

/// All that has been learnt.
struct Watched {
    time: Duration,
    lost_events: u64,
    usage: Usage,
    sample: Sample,
    calls: Calls,
}

impl Watched {
    fn new(cache_size: u64) -> Self {
        Self {
            time: Duration::ZERO,
            lost_events: 0,
            usage: Usage::default(),
            sample: Sample::new(forecast::least_share(cache_size)),
            calls: Calls::default(),
        }
    }

    fn add(&mut self, read: &Read) {
        self.usage.add(read);
        self.sample.add(read, self.time);
        self.calls.add(read);
    }
}

struct Watch {
    rings: Rings,
    /// It signals each change once.
    mount_table: File,
    reads: Reads,
    started: Instant,
    watched: Watched,
}

impl Watch {
    fn new(stats: &Stats, buffer: Option<usize>) -> Result<Self> {
        Ok(Self {
            rings: Rings::open(buffer)?,
            mount_table: File::open("/proc/self/mountinfo")?,
            reads: Reads::default(),
            started: Instant::now(),
            watched: Watched::new(stats.get("disk_limit")),
        })
    }

    fn start(&mut self) -> Result<()> {
        self.look_at_mounts()?;
        self.started = Instant::now();
        self.rings.enable()
    }

    fn look_at_mounts(&mut self) -> Result<()> {
        let mounts = Mounts::read(&Stats::read()?)?;
        self.reads.paths.update(&mounts.all);
        self.watched.calls.update(&mounts)
    }

    fn until(&mut self, end: &mut End, trace: &mut Option<Saved>) -> Result<()> {
        let mut looked = Instant::now();
        loop {
            let mut sources = vec![
                PollFd::new(self.mount_table.as_fd(), PollFlags::POLLPRI),
                PollFd::new(end.signals(), PollFlags::POLLIN),
            ];
            sources.extend((self.rings.files()).map(|file| PollFd::new(file, PollFlags::POLLIN)));
            match poll(&mut sources, PollTimeout::from(ROUND_MILLISECONDS)) {
                Ok(_) | Err(Errno::EINTR) => (),
                Err(errno) => return Err(errno.into()),
            }
            let [has_new_mounts, has_signal] = [0, 1].map(|it| sources[it].any() == Some(true));
            if has_new_mounts || looked.elapsed() >= CALLS_INTERVAL {
                self.look_at_mounts()?;
                looked = Instant::now();
            }
            self.watched.time = self.started.elapsed();
            for event in self.rings.take()? {
                self.reads.add(event);
            }
            self.take_reads(trace);
            if end.has_come(has_signal, self.watched.time)? {
                return Ok(());
            }
        }
    }

    fn take_reads(&mut self, trace: &mut Option<Saved>) {
        while let Some(read) = self.reads.take() {
            self.watched.add(&read);
            if let (Some(trace), Outcome::Hit | Outcome::Missed) = (&mut *trace, read.outcome) {
                trace.write(|file| read.write_for_replay(file));
            }
        }
    }

    fn stop(&mut self, trace: &mut Option<Saved>) -> Result<()> {
        self.watched.lost_events = self.rings.disable()?;
        self.watched.time = self.started.elapsed();
        self.look_at_mounts()?;
        for event in self.rings.take_rest()? {
            self.reads.add(event);
        }
        self.reads.finish();
        self.take_reads(trace);
        Ok(())
    }

    /// Gives back the buffers, and the tracepoints cost nothing again.
    fn close(self) -> Watched {
        self.watched
    }
}

/// A file that the command line names. It is opened first, so that no day is watched in vain, and
/// keeps its contents until there are new ones. A failure to write it does not cost the report.
struct Saved {
    path: PathBuf,
    file: BufWriter<File>,
    /// `None` until the first write.
    result: Option<io::Result<()>>,
}

impl Saved {
    fn open(path: &Path) -> Result<Self> {
        let mut how = File::options();
        // It will have the names of other users' files.
        how.write(true).create(true).truncate(false).mode(0o600);
        Ok(Self {
            path: path.to_owned(),
            file: BufWriter::new(how.open(path).with_context(|| printable(path))?),
            result: None,
        })
    }

    fn is(&self, other: &Self) -> Result<bool> {
        let (own, other) = (self.metadata()?, other.metadata()?);
        Ok((own.dev(), own.ino()) == (other.dev(), other.ino()))
    }

    fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.file.get_ref().metadata()
    }

    fn empty(&self) -> io::Result<()> {
        match self.metadata()?.is_file() {
            true => self.file.get_ref().set_len(0),
            false => Ok(()),
        }
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        let so_far = self.result.take().unwrap_or_else(|| self.empty());
        self.result = Some(so_far.and_then(|()| write(&mut self.file)));
    }

    fn failure(mut self) -> Option<String> {
        let error = self.result?.and_then(|()| self.file.flush()).err()?;
        Some(format!("cannot write {}: {error}", printable(&self.path)))
    }
}
