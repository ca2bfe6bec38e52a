// SPDX-License-Identifier: GPL-2.0

//! Datasets: named paths whose files are kept pinned. The module knows which files each one holds,
//! so only the definitions are kept here.

mod follow;
mod listing;
mod store;

use crate::cli::{Dataset, Targets};
use crate::files::Outcome;
use crate::kernel::device::{Release, Requests};
use crate::kernel::NotRunning;
use crate::output::{notice, printable, unicode, Exit, Output, Report};
use anyhow::{ensure, Context, Result};
use follow::follow;
use serde::Serialize;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::NonZeroUsize;
pub use store::{is_own_file, Store, DIRECTORY};
use store::{set_of, Definition, Text};

const LONGEST_NAME: usize = 255;

pub fn run(cache: &dyn Requests, store: &Store, command: Dataset, output: Output) -> Result<Exit> {
    match command {
        Dataset::Add { name, targets } => output.report(&add(cache, store, name, targets)?),
        Dataset::List => output.report(&listing::list(cache, store)?),
        Dataset::Refresh { name, jobs } => output.report(&refresh(cache, store, name, jobs)?),
        Dataset::Remove { name } => output.report(&remove(cache, store, name)?),
    }
}

/// What a command did to one dataset.
#[derive(Serialize)]
struct Change {
    #[serde(serialize_with = "serialize_name")]
    name: OsString,
    #[serde(flatten)]
    outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

fn serialize_name<S: serde::Serializer>(name: &OsString, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&unicode(name))
}

impl Change {
    fn done(name: OsString, outcome: Outcome) -> Self {
        Self {
            name,
            outcome: Some(outcome),
            error: None,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = (self.outcome.as_ref()).map_or("Not refreshed.".into(), Outcome::to_string);
        let name = printable(&self.name);
        (text.lines()).try_for_each(|line| writeln!(f, "{name}: {line}"))
    }
}

impl Report for Change {
    fn exit(&self) -> Exit {
        self.outcome.as_ref().map_or(Exit::Failure, Outcome::exit)
    }
}

fn about(name: &OsStr) -> String {
    format!("dataset {}", printable(name))
}

fn no_such(name: &OsStr) -> String {
    let name = printable(name);
    format!("you have no dataset {name}; `larderctl dataset list` shows yours")
}

fn add(cache: &dyn Requests, store: &Store, name: OsString, targets: Targets) -> Result<Change> {
    ensure!(
        (1..=LONGEST_NAME).contains(&name.len()),
        "a dataset's name must have 1 to {LONGEST_NAME} bytes"
    );
    // Links stay unresolved, so that the dataset follows one that is pointed elsewhere.
    let absolute = |path| Ok(Text(std::path::absolute(path)?.components().collect()));
    let paths: BTreeSet<_> = (targets.paths.iter().map(absolute)).collect::<Result<_>>()?;
    // Whoever may not pin is refused here, before anything is created.
    cache.usage(set_of(&name))?;
    let slot = store.lock(&name)?;
    let known = slot.read()?;
    ensure!(
        known.as_ref().is_none_or(|known| known.paths == paths),
        "{} exists, with other paths. Remove it first; its data stays cached",
        about(&name)
    );
    let is_new = known.is_none();
    let mut definition = known.unwrap_or_else(|| Definition::new(&name, paths));
    definition.user = targets.access.user.or(definition.user);
    let outcome = follow(cache, &slot, definition, is_new, targets.access.jobs);
    let outcome = outcome.with_context(|| about(&name))?;
    Ok(Change::done(name, outcome))
}

#[derive(Serialize)]
struct Refreshed {
    datasets: Vec<Change>,
    /// Definitions that could not be read.
    errors: Vec<String>,
}

fn refresh(
    cache: &dyn Requests,
    store: &Store,
    only: Option<OsString>,
    jobs: NonZeroUsize,
) -> Result<Refreshed> {
    let (names, errors) = match only {
        Some(name) => {
            store.read(&name)?.with_context(|| no_such(&name))?;
            (vec![name], Vec::new())
        }
        None => {
            let (definitions, errors) = store.read_all()?;
            let names = definitions.into_iter().map(|it| it.name.0.into());
            (names.collect(), errors)
        }
    };
    let refresh = |name: &OsStr| {
        let slot = store.lock(name)?;
        let follow = |definition| follow(cache, &slot, definition, false, jobs);
        slot.read()?.map(follow).transpose()
    };
    let mut datasets = Vec::new();
    for name in names {
        match refresh(&name) {
            Ok(Some(outcome)) => datasets.push(Change::done(name, outcome)),
            // It was removed while it waited for its turn.
            Ok(None) => (),
            Err(error) if error.is::<NotRunning>() => return Err(error),
            Err(error) => {
                notice(format_args!("{}: {error:#}", about(&name)));
                datasets.push(Change {
                    name,
                    outcome: None,
                    error: Some(format!("{error:#}")),
                });
            }
        }
    }
    Ok(Refreshed { datasets, errors })
}

impl fmt::Display for Refreshed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.datasets.iter().try_for_each(|change| change.fmt(f))
    }
}

impl Report for Refreshed {
    fn exit(&self) -> Exit {
        let mut exits = self.datasets.iter().map(Change::exit);
        match self.errors.is_empty() && exits.all(|exit| exit == Exit::Success) {
            true => Exit::Success,
            false => Exit::Failure,
        }
    }
}

/// The pins go first, so that none is left without a name. This also works if the definition is
/// damaged or lost.
fn remove(cache: &dyn Requests, store: &Store, name: OsString) -> Result<Change> {
    let set = set_of(&name);
    let has_pins = cache.usage(set)?.files > 0;
    ensure!(has_pins || store.has(&name)?, no_such(&name));
    let slot = store.lock(&name)?;
    let released = cache.release(Release {
        set,
        ..Default::default()
    })?;
    cache.sync()?;
    slot.delete()?;
    let outcome = Outcome::new("Removed. Unpinned", released);
    Ok(Change::done(name, outcome))
}
