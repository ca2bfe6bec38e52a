// SPDX-License-Identifier: GPL-2.0

//! The files in `/proc/fs/larder`, described in `Documentation/monitoring.rst`.

use super::{
    current::{Current, Status, Transition},
    volumes::{split_device, MountIndex},
};
use crate::{
    backend::Cache,
    store::{
        metrics::{Count, Flow, Timed},
        Usage, Volume,
    },
    sys::{
        clients::failed_check,
        proc::{Directory, Output, Report},
        series::prelude::*,
        superblocks::Superblock,
        thread::now,
    },
};
use core::fmt::{self, Write};
use kernel::sync::Arc;

pub(crate) fn register(current: Arc<Current>) -> Result<Directory<Current>> {
    Directory::new(current)?
        .with::<Stats>()?
        .with::<Overview>()?
        .with::<Volumes>()?
        .with::<Mounts>()?
        .with::<Bypasses>()?
        .with::<Latency>()
}

/// A report that has the same shape whether or not a cache is running.
trait CacheReport {
    const NAME: &'static CStr;

    fn show(status: &Status, cache: Option<&Cache>, out: &mut dyn Write) -> fmt::Result;
}

impl<R: CacheReport> Report<Current> for R {
    const NAME: &'static CStr = R::NAME;

    fn show(current: &Current, out: &mut Output) -> fmt::Result {
        current.inspect(|status, cache| R::show(status, cache, out))
    }
}

/// A device number, as in `/proc/self/mountinfo`.
struct Device(u32);

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = split_device(self.0);
        write!(f, "{major}:{minor}")
    }
}

/// A key or a name as one word. Its bytes are a server's or a user's choice.
struct Word<'a>(&'a [u8]);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_char('-');
        }
        self.0.iter().try_for_each(|&byte| match byte {
            b'!'..=b'~' if byte != b'\\' => f.write_char(byte.into()),
            _ => write!(f, "\\x{byte:02x}"),
        })
    }
}

struct Stats;

impl CacheReport for Stats {
    const NAME: &'static CStr = c"stats";

    fn show(status: &Status, cache: Option<&Cache>, out: &mut dyn Write) -> fmt::Result {
        // Waiting bytes are read first, as they become uncommitted ones.
        let waiting = cache.map_or(0, |cache| cache.backlog.bytes());
        let store = cache.map(|cache| &cache.store);
        let usage = store.map_or_else(Usage::default, |store| store.usage());
        let state = match status.transition {
            Some(Transition::Starting) => "starting",
            Some(Transition::EndingReads | Transition::Closing) => "stopping",
            None if store.is_some_and(|store| store.disk().dir.is_hidden()) => "hidden",
            None => store.map_or("stopped", |store| store.health().state()),
        };
        writeln!(out, "state {state}")?;
        for &(flow, name) in Flow::ALL {
            let (bytes, requests) = store.map_or((0, 0), |store| store.metrics().flows.get(flow));
            writeln!(out, "{name}_bytes {bytes}\n{name}_requests {requests}")?;
        }
        for &(count, name) in Count::ALL {
            let value = store.map_or(0, |store| store.metrics().get(count));
            writeln!(out, "{name} {value}")?;
        }
        let is_encrypted = store.is_some_and(|store| store.disk().dir.is_encrypted());
        [
            ("total_hit_bytes", usage.total_hit_bytes),
            ("total_hits", usage.total_hits),
            ("objects", usage.objects),
            ("segments", usage.segments),
            ("cached_bytes", usage.cached_bytes),
            ("pending_bytes", usage.pending_bytes + waiting),
            ("pinned_bytes", usage.pinned_bytes),
            ("pinned_missing_bytes", usage.pinned_missing_bytes),
            ("pinned_limit", usage.pinned_limit),
            ("reserved_bytes", usage.reserved_bytes),
            ("bad_segments", usage.bad_segments),
            ("write_budget", usage.write_budget),
            ("write_budget_used", usage.write_budget_used),
            ("disk_bytes", usage.disk_bytes),
            ("disk_limit", usage.disk_limit),
            ("memory_bytes", usage.memory_bytes),
            ("memory_index_bytes", usage.memory_index_bytes),
            ("memory_limit", usage.memory_limit),
            ("encrypted", is_encrypted.into()),
        ]
        .iter()
        .try_for_each(|(name, value)| writeln!(out, "{name} {value}"))
    }
}

struct OrEmpty<T>(Option<T>);

impl<T: fmt::Display> fmt::Display for OrEmpty<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |value| value.fmt(f))
    }
}

struct Overview;

impl CacheReport for Overview {
    const NAME: &'static CStr = c"cache";

    fn show(status: &Status, cache: Option<&Cache>, out: &mut dyn Write) -> fmt::Result {
        let is_stalled = || cache.is_some_and(|cache| cache.store.health().is_stalled(now()));
        let awaited = match status.transition {
            Some(Transition::EndingReads) if !is_stalled() => "server",
            Some(_) => "disk",
            None => "",
        };
        let failure = status.failed_start.as_deref();
        // The parameter is emptied only at its next use.
        let dir = Some(status.dir.as_str()).filter(|_| failure.is_none());
        writeln!(out, "dir {}", OrEmpty(dir))?;
        writeln!(out, "tag {}", status.tag.as_str())?;
        writeln!(out, "waiting_for {awaited}")?;
        writeln!(out, "start_percent {}", OrEmpty(status.percent()))?;
        writeln!(out, "start_error {}", OrEmpty(failure.map(|it| &it.cause)))?;
        let failed_dir = failure.map(|it| it.dir.as_str());
        writeln!(out, "start_error_dir {}", OrEmpty(failed_dir))?;
        writeln!(out, "write_error {}", OrEmpty(status.refusal.as_ref()))
    }
}

struct Volumes;

impl Volumes {
    fn line(volume: &Volume, device: Option<u32>, out: &mut dyn Write) -> fmt::Result {
        let is_mounted = volume.is_mounted() || device.is_some();
        let mounted = if is_mounted { "yes" } else { "no" };
        write!(out, "{} {mounted} ", volume.id)?;
        match device {
            Some(device) => write!(out, "{}", Device(device))?,
            None => out.write_char('-')?,
        }
        write!(out, " {} {} ", volume.objects.get(), volume.cached.get())?;
        for (bytes, requests) in [Flow::Hit, Flow::Miss].map(|flow| volume.flows.get(flow)) {
            write!(out, "{bytes} {requests} ")?;
        }
        let settings = volume.settings();
        let trust = match settings.trusts_mtime {
            true => "mtime",
            false => "all",
        };
        write!(out, "{} {trust} ", Word(&volume.key))?;
        let (max, reserve, max_age) = (settings.max, settings.reserve, settings.max_age);
        write!(out, "{max} {reserve} {max_age} ")?;
        writeln!(out, "{} {}", volume.last_use(), volume.pinned.get())
    }
}

impl CacheReport for Volumes {
    const NAME: &'static CStr = c"volumes";

    fn show(_: &Status, cache: Option<&Cache>, out: &mut dyn Write) -> fmt::Result {
        writeln!(out, "id mounted dev objects cached_bytes hit_bytes hit_requests miss_bytes miss_requests key trust max reserve max_age last_use pinned_bytes")?;
        let Some(cache) = cache else { return Ok(()) };
        let mounts = MountIndex::new().map_err(|_| fmt::Error)?;
        for volume in &cache.store.volumes().list().map_err(|_| fmt::Error)? {
            Self::line(volume, mounts.device_of(volume), out)?;
        }
        Ok(())
    }
}

struct Mounts;

impl CacheReport for Mounts {
    const NAME: &'static CStr = c"mounts";

    fn show(status: &Status, cache: Option<&Cache>, out: &mut dyn Write) -> fmt::Result {
        writeln!(
            out,
            "dev accepted_files refused_files key volume hit_bytes miss_bytes failed_check \
             bypassed_bytes warmed_bytes verified_bytes"
        )?;
        for superblock in Superblock::list().map_err(|_| fmt::Error)? {
            let (device, key) = (Device(superblock.device()), superblock.volume_key());
            let (accepted, refused) = superblock.sampled_files();
            write!(
                out,
                "{device} {accepted} {refused} {} ",
                Word(key.unwrap_or_default())
            )?;
            let known = cache.zip(key);
            match known.and_then(|(cache, key)| cache.store.volumes().by_client_key(key)) {
                Some(volume) => write!(out, "{}", volume.id)?,
                None => out.write_char('-')?,
            }
            let counters = known.and_then(|(cache, key)| cache.mounts.find(key));
            let bytes = |flow| counters.as_ref().map_or(0, |it| it.flows.get(flow).0);
            let check = known.and_then(|(_, key)| failed_check(key).map(CStr::to_bytes));
            let check = check.filter(|_| status.transition.is_none());
            let check = Word(superblock.missing_option().or(check).unwrap_or_default());
            write!(out, " {} {} {check}", bytes(Flow::Hit), bytes(Flow::Miss))?;
            for flow in [Flow::Bypassed, Flow::Warmed, Flow::Verified] {
                write!(out, " {}", bytes(flow))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// It names files, so each user sees only the reads of their own programs.
struct Bypasses;

impl Report<Current> for Bypasses {
    const NAME: &'static CStr = c"bypasses";

    fn show(current: &Current, out: &mut Output) -> fmt::Result {
        writeln!(out, "dev ino bytes reason uid program path")?;
        let only_user = out.unprivileged_opener();
        current.inspect(|_, cache| {
            let Some(cache) = cache else { return Ok(()) };
            for superblock in Superblock::list().map_err(|_| fmt::Error)? {
                let key = superblock.volume_key();
                let Some(mount) = key.and_then(|key| cache.mounts.find(key)) else {
                    continue;
                };
                mount.bypassers.try_for_each(|entry| {
                    let user = entry.program.user;
                    // Uid 0 also stands for kernel threads, and is shared by containers' roots.
                    if only_user.is_some_and(|only| only != user || only == 0) {
                        return Ok(());
                    }
                    write!(out, "{} ", Device(superblock.device()))?;
                    write!(out, "{} {} ", entry.inode, entry.bytes)?;
                    write!(out, "{} {user} ", Word(entry.reason.name().to_bytes()))?;
                    let (program, path) = (entry.program.name(), entry.path.bytes());
                    writeln!(out, "{} {}", Word(program), Word(path))
                })?;
            }
            Ok(())
        })
    }
}

struct Latency;

impl CacheReport for Latency {
    const NAME: &'static CStr = c"latency";

    fn show(_: &Status, cache: Option<&Cache>, out: &mut dyn Write) -> fmt::Result {
        for &(operation, name) in Timed::ALL {
            let latency = cache.map(|cache| cache.store.metrics().latency(operation));
            let buckets = latency.as_ref().map_or(&[][..], |latency| &latency.buckets);
            let (min, max, total) = latency.as_ref().map_or((0, 0, 0), |latency| {
                (latency.min, latency.max, latency.total)
            });
            let count: u64 = buckets.iter().sum();
            let mean = total.checked_div(count).unwrap_or(0);
            writeln!(
                out,
                "{name} count {count} min_ns {min} mean_ns {mean} max_ns {max} total_ns {total}"
            )?;
            write!(out, "{name} histogram")?;
            for (bucket, count) in buckets.iter().enumerate().filter(|(_, &count)| count > 0) {
                write!(out, " {}:{count}", 1u64 << bucket)?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
