// SPDX-License-Identifier: GPL-2.0

//! Starting, stopping and resizing the cache.

use crate::cachefiles::OldData;
use crate::config::{self, Group, Overrides, Settings};
use crate::encryption::{Key, Site, Unlocked};
use crate::kernel::counters::{Overview, Stats};
use crate::kernel::fscache::ChosenCache;
use crate::kernel::{module, parameters};
use crate::output::{counted, notice, printable, Report};
use crate::units::{exact_bytes, human_bytes};
use anyhow::{ensure, Context, Result};
use serde::Serialize;
use std::path::Path;
use std::{fmt, fs};

#[derive(Serialize)]
pub struct Started {
    already_running: bool,
    /// While it is `starting`, the figures below are 0.
    state: String,
    settings: Settings,
    objects: u64,
    cached_bytes: u64,
    disk_limit: u64,
    cachefiles_data: Option<OldData>,
}

pub fn start(config: Option<&Path>, overrides: Overrides, wait: bool) -> Result<Started> {
    Stats::after_stop()?;
    // Or starting. Reading this waits for another caller whose start may yet be refused.
    let already_running = !parameters::read("dir")?.is_empty();
    // With no option at all this is a reload, which must not pass over a file's new dir.
    let amends = already_running
        && config.is_none()
        && overrides != Overrides::default()
        && config::file_of_running_cache()?.is_none();
    let mut settings = match amends {
        true => config::amend_running(overrides)?,
        false => config::load(config, overrides)?,
    };
    let dir = fs::canonicalize(&settings.dir)
        .with_context(|| format!("cannot use {} for the cache", settings.dir))?;
    let gid = match settings.group.as_ref().map(Group::id).transpose() {
        Err(error) if !already_running => {
            notice(format_args!(
                "{error:#}. The cache starts without a group, so only root can warm and pin until \
                 the next start or reload"
            ));
            settings.group = None;
            None
        }
        gid => gid?,
    };
    module::load()?;
    if already_running {
        adopt_fixed_settings(&mut settings, &dir)?;
    } else {
        adopt_tag_of_mounts(&mut settings)?;
    }
    let key = prepare_encryption(&settings, &dir)?;
    if !already_running {
        parameters::write("tag", &settings.tag)?;
        parameters::write("secctx", settings.secctx.as_deref().unwrap_or_default())?;
    }
    write_limits(&settings)?;
    parameters::write("quota", settings.quota)?;
    parameters::write("group", gid.map_or(String::new(), |gid| gid.to_string()))?;
    let is_hidden = Stats::read()?.state == "hidden";
    // A running cache moves if the same path has come to name another directory.
    let path = if already_running {
        parameters::read("dir")?
    } else {
        settings.dir.clone()
    };
    parameters::write("dir", path)?;
    if let Some(key) = key {
        key.keep();
    }
    let stats = match Stats::read()? {
        stats if stats.is_starting() && !wait => stats,
        _ => Stats::of_running_cache()?,
    };
    if stats.state != "running" && !stats.is_starting() {
        notice(format_args!(
            "the state is {}, so nothing is stored for now; `larderctl status` says why",
            stats.state
        ));
    }
    let missing = stats.get("pinned_missing_bytes");
    if missing > 0 {
        let missing = human_bytes(missing);
        notice(format_args!(
            "{missing} of pinned data is missing; see `larderctl doctor`"
        ));
    }
    Ok(Started {
        already_running: already_running && !is_hidden,
        settings,
        objects: stats.get("objects"),
        cached_bytes: stats.get("cached_bytes"),
        disk_limit: stats.get("disk_limit"),
        // Measuring takes up to three seconds of a disk that is busy.
        cachefiles_data: (!stats.is_starting())
            .then(|| OldData::measure(&dir))
            .flatten(),
        state: stats.state,
    })
}

fn prepare_encryption(settings: &Settings, dir: &Path) -> Result<Option<Unlocked>> {
    let Some(path) = &settings.encrypt else {
        ensure!(
            !Site::open(dir).is_ok_and(|site| site.lacks_key()),
            "the cache in {} is encrypted; name its key with the setting `encrypt KEYFILE`",
            settings.dir
        );
        return Ok(None);
    };
    let key = Key::read(Path::new(path))?;
    let unlocked = Site::open(dir).and_then(|site| site.unlock(&key));
    let encrypted = unlocked.and_then(|unlocked| unlocked.encrypt_cache().map(|()| Some(unlocked)));
    encrypted.with_context(|| format!("cannot encrypt the cache in {}", settings.dir))
}

/// Takes from the running cache what cannot change while it runs.
fn adopt_fixed_settings(settings: &mut Settings, dir: &Path) -> Result<()> {
    let running_in = parameters::read("dir")?;
    ensure!(
        fs::canonicalize(&running_in).is_ok_and(|running_in| running_in == dir),
        "the cache is already running in {}; run `larderctl stop` first",
        printable(&running_in)
    );
    ensure!(
        parameters::read("secctx")? == settings.secctx.as_deref().unwrap_or_default(),
        "the cache is already running with another secctx; run `larderctl stop` first"
    );
    let tag = parameters::read("tag")?;
    if tag != settings.tag {
        notice(format_args!(
            "keeping the tag {}, as the cache is running",
            printable(&tag)
        ));
        settings.tag = tag;
    }
    Ok(())
}

/// Under any other tag than the one that mounts hold, the cache would never be used.
fn adopt_tag_of_mounts(settings: &mut Settings) -> Result<()> {
    let ChosenCache {
        tag: Some(tag),
        has_backend,
    } = ChosenCache::read()?
    else {
        return Ok(());
    };
    ensure!(
        !has_backend,
        "cachefilesd, or another backend, still holds the cache (tag {}). Stop it with \
         `systemctl stop cachefilesd && systemctl disable cachefilesd`, or with \
         `pkill -x cachefilesd` if it outlives that, then start again; mounts can stay",
        printable(&tag)
    );
    if tag != settings.tag {
        notice(format_args!(
            "using the tag {} instead of {}, because existing mounts hold it",
            printable(&tag),
            settings.tag
        ));
        settings.tag = tag;
    }
    Ok(())
}

fn write_limits(settings: &Settings) -> Result<()> {
    for (name, value) in [("size", settings.size), ("memory", settings.memory)] {
        match parameters::write(name, value) {
            // It is set, and a sick disk keeps it from holding. That must not stop a move away.
            Err(error) if parameters::read_number(name)? == value => {
                notice(format_args!("{error:#}"))
            }
            written => written?,
        }
    }
    parameters::write("settle", settings.settle)?;
    if parameters::read("write_budget")?.parse().unwrap_or(0) != settings.write_budget {
        parameters::write("write_budget", settings.write_budget)?;
    }
    parameters::write("nocull", if settings.nocull { "Y" } else { "N" })?;
    // A running cache wants stop < cull < run after every write. That holds if limits are lowered
    // from the bottom, and then raised from the top.
    for limits in settings.limits() {
        for &(name, percent) in limits.iter().rev() {
            if u64::from(percent) < parameters::read_number(name)? {
                parameters::write(name, percent)?;
            }
        }
        for (name, percent) in limits {
            parameters::write(name, percent)?;
        }
    }
    Ok(())
}

impl fmt::Display for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.state == "starting" {
            return writeln!(
                f,
                "Larder is starting in {}, and goes on by itself. Until it is done, reads go to the \
                 servers; `larderctl status` shows the progress.",
                self.settings.dir
            );
        }
        writeln!(
            f,
            "Larder is {}running in {}. It holds {} in {}, and can grow to {}.",
            if self.already_running { "already " } else { "" },
            self.settings.dir,
            human_bytes(self.cached_bytes),
            counted(self.objects, "file"),
            human_bytes(self.disk_limit)
        )?;
        match &self.cachefiles_data {
            Some(old) => writeln!(f, "{old}"),
            None => Ok(()),
        }
    }
}

impl Report for Started {}

#[derive(Serialize)]
pub struct Stopped {
    was_running: bool,
}

pub fn stop() -> Result<Stopped> {
    Stats::after_stop()?;
    let running_in = Some(parameters::read("dir")?).filter(|dir| !dir.is_empty());
    let was_running = running_in.is_some();
    // A start that failed after its caller had returned has left its key behind.
    let failed_in = Overview::read()?.start_error.map(|failure| failure.dir);
    if let Some(dir) = running_in.or(failed_in) {
        let site = Site::open(Path::new(&dir));
        parameters::write("dir", "").context("cannot stop the cache")?;
        if let Some((site, key)) = site
            .ok()
            .and_then(|site| site.own_key().map(|key| (site, key)))
        {
            site.remove_key(key)?;
        }
    }
    Ok(Stopped { was_running })
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.was_running {
            "has stopped"
        } else {
            "was not running"
        };
        writeln!(f, "Larder {verb}.")
    }
}

impl Report for Stopped {}

#[derive(Serialize)]
pub struct Resized {
    disk_bytes: u64,
    disk_limit: u64,
    memory_limit: u64,
}

pub fn resize(size: Option<u64>, memory: Option<u64>) -> Result<Resized> {
    Stats::of_running_cache()?;
    let named = [("size", size), ("memory", memory)].into_iter();
    let named: Vec<_> = named
        .filter_map(|(name, value)| Some((name, value?)))
        .collect();
    for &(name, value) in &named {
        parameters::write(name, value).context("cannot resize the cache")?;
    }
    warn_unless_lasting(&named, config::file_of_running_cache()?);
    let stats = Stats::of_running_cache()?;
    ensure!(
        size.is_none_or(|size| size == 0 || stats.get("disk_bytes") <= size),
        "the size is set, but the cache still uses {}; see `larderctl status`",
        human_bytes(stats.get("disk_bytes"))
    );
    ensure!(
        memory.is_none() || stats.get("memory_index_bytes") <= stats.get("memory_limit"),
        "the memory is set, but the index still takes {}; see `larderctl status`",
        human_bytes(stats.get("memory_index_bytes"))
    );
    Ok(Resized {
        disk_bytes: stats.get("disk_bytes"),
        disk_limit: stats.get("disk_limit"),
        memory_limit: stats.get("memory_limit"),
    })
}

fn warn_unless_lasting(named: &[(&'static str, u64)], file: Option<&Path>) {
    let Some(file) = file else {
        return notice(
            "this does not last beyond a stop or a reboot: give it to the next start too",
        );
    };
    let filed = config::load(Some(file), Default::default()).map(|settings| settings.lines());
    let filed = filed.unwrap_or_default();
    for &(name, value) in named {
        let value = exact_bytes(value);
        if !filed.contains(&(name, value.clone())) {
            notice(format_args!(
                "this does not last beyond a reload or a reboot; to keep it, put `{name} {value}` in {}",
                printable(file)
            ));
        }
    }
}

impl fmt::Display for Resized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Larder uses {} of disk and can grow to {}, with {} of memory.",
            human_bytes(self.disk_bytes),
            human_bytes(self.disk_limit),
            human_bytes(self.memory_limit)
        )
    }
}

impl Report for Resized {}
