// SPDX-License-Identifier: GPL-2.0

//! The result of a profile, and the words and cells that the text and the page share.

use super::calls::{MountCalls, Sent};
use super::forecast::{Forecast, Point};
use super::ranking::Bytes;
use super::usage::Row;
use super::Watched;
use crate::kernel::counters::Stats;
use crate::output::{counted, printable};
use crate::units::{human_bytes, human_ratio, human_seconds};
use larder_replay::CACHE_SIZES;
use serde::Serialize;

/// A profile that is shorter says little about a day.
const LONG_ENOUGH_SECONDS: f64 = 3600.0;
/// Once it has read this many times what was cached at its start, that no longer matters much.
const LONG_ENOUGH_TURNOVERS: u64 = 5;

#[derive(Serialize)]
pub struct Profile {
    pub seconds: f64,
    /// The command's, as a shell would report it.
    pub exit_status: Option<i32>,
    pub lost_events: u64,
    /// The most that the cache could take when the profile began.
    pub size: u64,
    #[serde(flatten)]
    pub total: Bytes,
    pub hit_rate: Option<f64>,
    /// Fetched by `warm`, `pin`, `dataset` and `verify`.
    pub upkeep_bytes: u64,
    pub directories: Vec<Row>,
    pub files: Vec<Row>,
    pub users: Vec<Row>,
    pub cgroups: Vec<Row>,
    pub calls: Vec<MountCalls>,
    pub forecast: Forecast,
    /// What the figures leave out.
    pub notes: Vec<String>,
    /// Why the profile, the page or the trace is not whole.
    pub errors: Vec<String>,
}

/// A table of four figures and a name.
pub struct Section {
    pub title: &'static str,
    pub headings: [&'static str; 5],
    pub rows: Vec<[String; 5]>,
}

impl Profile {
    pub(super) fn new(watched: Watched, stats: &Stats, top: usize) -> Self {
        let Watched { time, usage, .. } = watched;
        let (size, has_lost_calls) = (stats.get("disk_limit"), watched.calls.has_lost_some);
        let (total, upkeep_bytes) = (usage.total, usage.upkeep_bytes);
        let (directories, files) = (usage.directories(top), usage.files(top));
        let (users, cgroups) = (usage.users(top), usage.cgroups(top));
        // The replay can use its memory.
        drop(usage);
        let mut profile = Self {
            seconds: time.as_secs_f64(),
            exit_status: None,
            lost_events: watched.lost_events,
            size,
            total,
            hit_rate: total.hit_rate(),
            upkeep_bytes,
            directories,
            files,
            users,
            cgroups,
            calls: watched.calls.busiest_first(),
            forecast: Forecast::new(watched.sample, size, time),
            notes: Vec::new(),
            errors: Vec::new(),
        };
        profile.note_gaps(has_lost_calls);
        if !profile.forecast.sizes.is_empty() {
            profile.note_limits_of_forecast(stats);
        }
        profile
    }

    fn note(&mut self, applies: bool, text: impl Into<String>) {
        self.notes.extend(applies.then(|| text.into()));
    }

    fn note_gaps(&mut self, has_lost_calls: bool) {
        let lost = counted(self.lost_events, "event");
        self.note(
            self.lost_events > 0,
            format!(
                "The profile lost {lost}, so its bytes are too low and its forecast may be wrong. \
                 Run it again with a larger --buffer."
            ),
        );
        let upkeep = human_bytes(self.upkeep_bytes);
        self.note(
            self.upkeep_bytes > 0,
            format!("Warming and verifying fetched {upkeep}, which only the calls include."),
        );
        let rows = self.rankings().into_iter().flat_map(|(_, _, rows)| rows);
        let uncounted = rows.map(|row| row.uncounted_bytes).max().unwrap_or(0);
        self.note(
            uncounted > 0,
            format!(
                "There were too many names to keep them all, so a row may lack up to {}.",
                human_bytes(uncounted)
            ),
        );
        self.note(
            has_lost_calls,
            "A share was unmounted, so the calls of up to its last 30 seconds are missing.",
        );
        self.note(
            self.calls.iter().any(|calls| calls.sent.is_none()),
            "Only the NFS and SMB clients count the calls that they send.",
        );
    }

    fn note_limits_of_forecast(&mut self, stats: &Stats) {
        let (share, seconds) = (self.forecast.sampled_share, self.forecast.seconds);
        self.note(
            share < 1.0,
            format!(
                "The forecast is from a sample of 1 in {:.1} of the data.",
                1.0 / share
            ),
        );
        self.note(
            seconds < self.seconds,
            format!(
                "The forecast covers only the first {}, as its sample was then full.",
                human_seconds(seconds as u64)
            ),
        );
        self.note(
            seconds < LONG_ENOUGH_SECONDS,
            "The writes a day suppose that the reading goes on like this all day, first reads \
             included. Profile a whole day for a figure to rely on.",
        );
        self.note(
            self.forecast
                .sizes
                .iter()
                .all(|point| point.hit_rate == 0.0),
            "No size would have had a hit. Reads that the page cache answers do not count.",
        );
        self.note(
            self.total.total() / LONG_ENOUGH_TURNOVERS < stats.get("cached_bytes"),
            "Little was read beside what the cache already held, of which the forecast knows only \
             the part that was hit. A longer profile is surer.",
        );
        let (least, most) = (*CACHE_SIZES.start(), *CACHE_SIZES.end());
        self.note(
            self.size / 4 < least || self.size * 8 > most,
            "Sizes under 64M and over 1024T are left out, as no cache can have them.",
        );
        self.note(
            stats.get("pinned_bytes") + stats.get("reserved_bytes") > 0,
            "The forecast lets pinned and reserved data be evicted like any other.",
        );
        self.note(
            stats.get("write_budget") > 0,
            format!(
                "The forecast does not apply the write budget of {} a day. A size that writes more \
                 would hit less than is shown.",
                human_bytes(stats.get("write_budget"))
            ),
        );
    }

    pub fn summary(&self) -> String {
        let (time, total) = (human_seconds(self.seconds as u64), &self.total);
        if total.total() == 0 {
            return format!(
                "In {time}, nothing was read from the cache or past it. Reads that the page cache \
                 answers do not count."
            );
        }
        let [hit, missed, bypassed, rate] = figures(total);
        format!("In {time}: {hit} hit, {missed} missed, {bypassed} bypassed. Hit rate {rate}.")
    }

    fn rankings(&self) -> [(&'static str, &'static str, &[Row]); 4] {
        [
            ("By directory", "Directory", &self.directories),
            ("By file", "File", &self.files),
            ("By user", "User", &self.users),
            ("By cgroup", "Cgroup", &self.cgroups),
        ]
    }

    /// Those that have rows.
    pub fn sections(&self) -> Vec<Section> {
        let rankings = self.rankings().map(|(title, name, rows)| Section {
            title,
            headings: ["Hit", "Missed", "Bypassed", "Hit rate", name],
            rows: rows.iter().map(usage_cells).collect(),
        });
        let calls = Section {
            title: "Calls to the servers (no cache can save metadata or writes)",
            headings: ["Reads saved", "Reads sent", "Metadata", "Writes", "Mount"],
            rows: self.calls.iter().map(call_cells).collect(),
        };
        let all = rankings.into_iter().chain([calls]);
        all.filter(|section| !section.rows.is_empty()).collect()
    }
}

fn figures(bytes: &Bytes) -> [String; 4] {
    [
        human_bytes(bytes.hit_bytes),
        human_bytes(bytes.miss_bytes),
        human_bytes(bytes.bypassed_bytes),
        human_ratio(bytes.hit_rate()),
    ]
}

fn usage_cells(row: &Row) -> [String; 5] {
    let [hit, missed, bypassed, rate] = figures(&row.bytes);
    let name = row.name.as_ref().map_or("(unknown)".into(), printable);
    [hit, missed, bypassed, rate, name]
}

fn call_cells(calls: &MountCalls) -> [String; 5] {
    let sent = |count: fn(Sent) -> u64| calls.sent.map_or("-".into(), |it| count(it).to_string());
    [
        calls.saved_reads.to_string(),
        sent(|sent| sent.reads),
        sent(|sent| sent.metadata),
        sent(|sent| sent.writes),
        printable(&calls.mountpoint),
    ]
}

impl Point {
    pub fn is_present(&self) -> bool {
        self.factor == 1.0
    }

    /// How its size relates to the present one.
    pub fn label(&self) -> String {
        match self.factor {
            _ if self.is_present() => "now".into(),
            factor if factor < 1.0 => format!("1/{:.0}", 1.0 / factor),
            factor => format!("{factor:.0}x"),
        }
    }
}
