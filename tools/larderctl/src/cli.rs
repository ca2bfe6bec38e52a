// SPDX-License-Identifier: GPL-2.0

//! The command line, from which the help, the manual pages and the completions are made.

mod files;

use crate::config::Overrides;
use crate::output::printable;
use crate::stopped::Location;
use crate::units::{parse_cache_size, parse_interval, parse_memory};
use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use clap_mangen::roff::{roman, Roff};
pub use files::{Access, Dataset, Pin, Record, Resident, Sources, Unpin, Verify, Warm};
use std::fs;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Run and inspect Larder, the disk cache for network filesystems
///
/// Larder keeps file data of NFS, SMB, 9p, CephFS and AFS mounts on a local disk. Anyone may ask for
/// reports; changing the cache needs root. Members of the cache's group may also warm and pin.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  larderctl start --dir /var/cache/larder --size 20G
  mount -o fsc server:/data /mnt/data
  larderctl warm /mnt/data/models
  larderctl status

Exit status:
  0  success
  1  the command failed, wholly or for some files, or some differed (verify)
  2  the command line is wrong
  3  the cache is not running
  4  the cache is full, unwell, starting or stopping, or lacks pinned data (status, top),
     or is damaged (check), or doctor has found a problem"
)]
pub struct Cli {
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start the cache
    ///
    /// Settings come from /etc/larder.conf, else /etc/cachefilesd.conf, and options override them.
    /// The module is loaded if needed. Existing mounts are taken over, under the tag that they
    /// hold. If the cache already runs in that directory, it gets the new limits. With no
    /// config file, it keeps those that no option names.
    ///
    /// A start that takes more than two seconds goes on by itself, and this command returns.
    #[command(after_help = "\
Examples:
  larderctl start
  larderctl start --dir /var/cache/larder --size 20G
  larderctl start --config /etc/larder-scratch.conf --memory 1G")]
    Start {
        /// Read this file instead of the one in /etc
        #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        config: Option<PathBuf>,
        /// Return only when the cache runs, however long its start takes
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Stop the cache, keeping its data
    ///
    /// Mounts carry on from their servers. A start that is under way is cancelled. Stopping a
    /// stopped cache succeeds.
    #[command(after_help = "\
Examples:
  larderctl stop && umount /var/cache/larder")]
    Stop,
    /// Change the size of the running cache
    ///
    /// Returns once the cache is within the new size. That lasts until a reload or a reboot, unless
    /// you also put it in the config file.
    #[command(after_help = "\
Examples:
  larderctl resize 50G
  larderctl resize --memory 512M")]
    Resize {
        /// Cap on disk use, such as 20G; 0 for none
        #[arg(value_parser = parse_cache_size, required_unless_present = "memory")]
        size: Option<u64>,
        /// Cap on memory use; 0 for a sixteenth of the machine's
        #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
        memory: Option<u64>,
    },
    /// Show the state, the space, and each network mount with its hit rate
    ///
    /// For a mount that is not cached, it says why and what to do.
    #[command(after_help = "\
Examples:
  larderctl status
  larderctl status --json | jq '.mounts[] | select(.cached | not)'")]
    Status,
    /// Show the status live, with throughput and latency
    #[command(after_help = "\
Examples:
  larderctl top
  larderctl top --interval 10 --count 6 --json")]
    Top {
        /// Time between updates
        #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = parse_interval)]
        interval: Duration,
        /// Stop after this many updates
        #[arg(short = 'n', long)]
        count: Option<NonZeroU64>,
    },
    /// Show who uses the cache, and what another size would give
    ///
    /// It watches all reads of cached mounts, for a time or while a command runs, and then lists
    /// them by directory, file, user and cgroup. It forecasts the hit rate and the writes a day at a
    /// quarter to eight times the present size. The exit status is the command's. This needs root.
    #[command(after_help = crate::profile::AFTER_HELP)]
    Profile(crate::profile::Arguments),
    /// Check the module, the disk, the memory and the mounts, and say what to do about each fault
    #[command(after_help = crate::doctor::AFTER_HELP)]
    Doctor(crate::doctor::Arguments),
    /// Print the counters in Prometheus text format
    ///
    /// A stopped cache is not an error here: larder_up is 0.
    #[command(after_help = "\
Examples:
  larderctl metrics
  larderctl metrics --output /var/lib/prometheus/node-exporter/larder.prom")]
    Metrics {
        /// Replace this file atomically instead of printing
        #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        output: Option<PathBuf>,
    },
    /// Fetch files into the cache
    ///
    /// Files are admitted even if the cache is full, at the pace of its disk. The command succeeds
    /// only if all of their data is then on that disk. It waits for files that changed less than
    /// settle seconds ago.
    #[command(after_help = "\
Examples:
  larderctl warm /mnt/data/models
  larderctl warm --jobs 32 --user alice /mnt/home/alice/src
  larderctl warm --files-from job.list --rate 200M
  find /mnt/data -name '*.idx' -print0 | larderctl warm --files-from - -0 --dry-run")]
    Warm(Warm),
    /// Fetch files into the cache and exempt them from eviction
    ///
    /// Pins last across restarts. If the files do not all fit, nothing is pinned. Like warm, it
    /// waits for files that changed less than settle seconds ago. Pinning a path again releases
    /// the files that have since been removed or replaced there.
    #[command(after_help = "\
Examples:
  larderctl pin /mnt/tools/compiler
  larderctl pin --files-from job.list --rate 200M")]
    Pin(Pin),
    /// Let pinned files be evicted again
    ///
    /// This includes files that were pinned there and have since been removed or replaced. What a
    /// dataset holds stays pinned.
    #[command(after_help = "\
Examples:
  larderctl unpin /mnt/tools/compiler
  larderctl unpin --owner alice")]
    Unpin(Unpin),
    /// Show who holds pins, on which volumes, and how much of their quota is used
    ///
    /// Root sees everybody's, and a member their own. This contacts no server.
    #[command(after_help = "\
Examples:
  larderctl pins
  larderctl pins --json | jq '.pins[] | select(.mounted | not)'")]
    Pins,
    /// Drop files or whole volumes from the cache, pinned or not
    #[command(after_help = "\
Examples:
  larderctl evict /mnt/data/old-run
  larderctl evict --volume /mnt/data
  larderctl evict --volume 3201945")]
    Evict {
        /// Drop whole volumes, each given by a path on its mount, its id or its key
        #[arg(long, conflicts_with_all = ["files_from", "patterns", "one_file_system"])]
        volume: bool,
        #[command(flatten)]
        sources: Sources,
    },
    /// Show how much of each file is cached
    #[command(after_help = "\
Examples:
  larderctl resident /mnt/data/models
  larderctl resident --summary /mnt/home/*
  larderctl resident --summary --require 95% /mnt/data/train || larderctl warm /mnt/data/train")]
    Resident(Resident),
    /// Compare what is cached with the server's bytes, and drop the files that differ
    ///
    /// It names those files, and exits with 1 if there are any. Their pins stay. What is not cached
    /// is not fetched.
    #[command(after_help = "\
Examples:
  larderctl verify /mnt/data
  larderctl verify --sample 1% --rate 50M /mnt/data
  larderctl verify --json /mnt/data | jq -r '.differed[]'")]
    Verify(Verify),
    /// Keep named sets of paths pinned and up to date
    ///
    /// Datasets last across restarts, and may overlap. Each user has their own.
    #[command(
        subcommand,
        after_help = "\
Examples:
  larderctl dataset add imagenet /mnt/data/imagenet
  larderctl dataset list"
    )]
    Dataset(Dataset),
    /// Pack a tree of small files into an image, and mount that
    ///
    /// Opening a cached file still asks its server. Opening a file in a cached image does not.
    #[command(subcommand, after_help = crate::image::EXAMPLES)]
    Image(crate::image::Command),
    /// Run a job, and list the files that it reads on cached mounts
    ///
    /// The list has the files that the job and its children open for reading, in order of first
    /// use, for warm --files-from. The exit status is the job's. This needs root.
    #[command(after_help = "\
Examples:
  larderctl record -o job.list -- python3 train.py --epochs 1
  larderctl record -o job.list --user alice -- make -j8")]
    Record(Record),
    /// List, limit and prune volumes: what is cached of each export or share
    #[command(subcommand, after_help = crate::volume::EXAMPLES)]
    Volume(crate::volume::Command),
    /// Verify the records and data of a stopped cache
    ///
    /// Nothing is written, and no repair is needed: the cache fetches damaged data again.
    #[command(after_help = "\
Examples:
  larderctl stop && larderctl check
  larderctl check /var/cache/larder")]
    Check(Location),
    /// Overwrite and remove a stopped cache
    ///
    /// Only the cache's own files are touched. An SSD may keep old copies of what is overwritten,
    /// and space that the cache gave up earlier is not reached: encrypt the cache to be sure.
    #[command(after_help = "\
Examples:
  larderctl stop && larderctl wipe
  larderctl wipe /var/cache/larder")]
    Wipe {
        #[command(flatten)]
        location: Location,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Delete the data that cachefiles left, to get its space back
    ///
    /// Only files that carry the mark of cachefiles are removed, from DIR/cache and DIR/graveyard.
    /// Symbolic links and mount points are not followed. cachefilesd must be stopped; Larder may
    /// be running.
    #[command(after_help = "\
Examples:
  larderctl remove-cachefiles --dry-run
  larderctl remove-cachefiles /var/cache/fscache")]
    RemoveCachefiles {
        /// The dir of cachefilesd.conf; by default that of the running cache, or of the config file
        #[arg(value_hint = ValueHint::DirPath)]
        dir: Option<PathBuf>,
        /// Only say what would be removed
        #[arg(short = 'n', long)]
        dry_run: bool,
    },
    /// Print the settings that a config file gives, defaults included
    ///
    /// The syntax is that of cachefilesd.conf, with a keyword for each of Larder's own settings.
    /// Neither the module nor the cache's directory is needed.
    #[command(after_help = "\
Examples:
  larderctl config /etc/cachefilesd.conf

Sample file:
  dir /var/cache/larder
  size 20G
  brun 10%    # a comment")]
    Config {
        /// The file; by default the one that start would read
        #[arg(value_hint = ValueHint::FilePath)]
        file: Option<PathBuf>,
    },
    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  larderctl completions bash >/etc/bash_completion.d/larderctl")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write the manual pages
    #[command(after_help = "\
Examples:
  larderctl manpages /usr/local/share/man/man8")]
    Manpages {
        /// Where to put them
        #[arg(value_hint = ValueHint::DirPath)]
        dir: PathBuf,
    },
}

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "larderctl", &mut script);
    script
}

/// Writes `larderctl.8`, and a page for each subcommand.
pub fn write_manpages(dir: &Path) -> Result<()> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    fs::create_dir_all(dir).with_context(|| printable(dir))?;
    for command in with_subcommands(&root) {
        let manual = clap_mangen::Man::new(command.clone().after_help(None::<&str>))
            .section("8")
            // An empty date would be left out, and the later fields would take its place.
            .date(" ")
            .source(concat!("Larder ", env!("CARGO_PKG_VERSION")))
            .manual("System Administration");
        let mut page = Vec::new();
        manual.render(&mut page)?;
        let after_help = command.get_after_help().map(ToString::to_string);
        verbatim_sections(&after_help.unwrap_or_default()).to_writer(&mut page)?;
        let path = dir.join(manual.get_filename());
        fs::write(&path, page).with_context(|| printable(&path))?;
    }
    Ok(())
}

fn with_subcommands(command: &clap::Command) -> Vec<&clap::Command> {
    let below = command.get_subcommands().flat_map(with_subcommands);
    below.chain([command]).collect()
}

/// Turns each paragraph under a `Heading:` into a section whose lines are not reflowed.
fn verbatim_sections(help: &str) -> Roff {
    let mut roff = Roff::new();
    for (heading, body) in help.split("\n\n").filter_map(|text| text.split_once(":\n")) {
        roff.control("SH", [heading.to_uppercase().as_str()]);
        roff.control("nf", []);
        for line in body.lines() {
            roff.text([roman(line.trim_start())]);
        }
        roff.control("fi", []);
    }
    roff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        let root = Cli::command();
        for command in with_subcommands(&root) {
            let help = command.get_after_help().unwrap().to_string();
            let examples: Vec<_> = help
                .split(['\n', '|', '&', '>'])
                .filter(|example| example.trim().starts_with("larderctl "))
                .collect();
            assert!(!examples.is_empty(), "{}", command.get_name());
            for example in examples {
                assert!(
                    Cli::try_parse_from(example.split_whitespace()).is_ok(),
                    "{example}"
                );
            }
        }
    }
}
