// SPDX-License-Identifier: GPL-2.0

//! What the lines of a config file mean.

use super::syntax::{self, Statement};
use super::{parse_name, parse_path, Group, Overrides};
use crate::units::{parse_allowance, parse_cache_size, parse_memory, parse_percent, parse_settle};
use anyhow::{bail, ensure, Context, Result};
use std::collections::HashMap;

const SETTINGS: [&str; 17] = [
    "dir",
    "tag",
    "size",
    "memory",
    "settle",
    "write_budget",
    "group",
    "quota",
    "brun",
    "bcull",
    "bstop",
    "frun",
    "fcull",
    "fstop",
    "nocull",
    "secctx",
    "encrypt",
];
const IGNORED: [&str; 3] = ["culltable", "resume_thresholds", "debug"];

#[derive(Default)]
pub struct ConfigFile {
    pub values: Overrides,
    /// The line that gave each setting.
    pub lines: HashMap<String, usize>,
    pub notices: Vec<String>,
}

impl ConfigFile {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut file = Self::default();
        for (line, number) in syntax::decode(bytes).lines().zip(1..) {
            file.read_line(line, number)
                .with_context(|| format!("line {number}"))?;
        }
        Ok(file)
    }

    fn read_line(&mut self, line: &str, number: usize) -> Result<()> {
        let Some(statement) = Statement::parse(line)? else {
            return Ok(());
        };
        let keyword = statement.keyword.as_str();
        if IGNORED.contains(&keyword) {
            let notice = format!("line {number}: {keyword} is ignored: only cachefilesd needs it");
            self.notices.push(notice);
            return Ok(());
        }
        ensure!(
            SETTINGS.contains(&keyword),
            "unknown keyword `{}`; the settings are {}",
            excerpt(keyword),
            SETTINGS.join(", ")
        );
        ensure!(
            keyword == "nocull" || !statement.value.is_empty(),
            "{keyword} needs a value"
        );
        let changed = (self.assign(&statement))
            .with_context(|| format!("{keyword} {}", excerpt(statement.value)))?;
        if let Some(earlier) = self
            .lines
            .insert(keyword.to_owned(), number)
            .filter(|_| changed)
        {
            // cachefilesd lets the last limit win, and refuses a second name.
            ensure!(
                !matches!(keyword, "dir" | "tag" | "secctx" | "group" | "encrypt"),
                "a different {keyword} is given on line {earlier}; keep one of them"
            );
            let notice = format!("line {number}: this {keyword} replaces that of line {earlier}");
            self.notices.push(notice);
        }
        Ok(())
    }

    /// Returns whether the setting changed.
    fn assign(&mut self, statement: &Statement<'_>) -> Result<bool> {
        fn set<T: PartialEq>(setting: &mut Option<T>, value: T) -> bool {
            setting.replace(value) != *setting
        }
        let (values, plain) = (&mut self.values, statement.plain_value());
        Ok(match statement.keyword.as_str() {
            "dir" => set(&mut values.dir, parse_path(one_name(statement)?)?),
            "tag" => set(&mut values.tag, parse_name(one_name(statement)?)?),
            "secctx" => set(&mut values.secctx, parse_name(one_name(statement)?)?),
            "encrypt" => set(&mut values.encrypt, parse_path(one_name(statement)?)?),
            "size" => set(&mut values.size, parse_cache_size(plain)?),
            "memory" => set(&mut values.memory, parse_memory(plain)?),
            "settle" => set(&mut values.settle, parse_settle(plain)?),
            "write_budget" => set(&mut values.write_budget, parse_allowance(plain)?),
            "group" => set(&mut values.group, Group::parse(one_name(statement)?)?),
            "quota" => set(&mut values.quota, parse_allowance(plain)?),
            "brun" => set(&mut values.brun, parse_percent(plain)?),
            "bcull" => set(&mut values.bcull, parse_percent(plain)?),
            "bstop" => set(&mut values.bstop, parse_percent(plain)?),
            "frun" => set(&mut values.frun, parse_percent(plain)?),
            "fcull" => set(&mut values.fcull, parse_percent(plain)?),
            "fstop" => set(&mut values.fstop, parse_percent(plain)?),
            "nocull" => set(&mut values.nocull, parse_switch(plain)?),
            _ => bail!("unknown keyword"),
        })
    }
}

/// A name may have spaces without quotes, unless what follows them looks like something else.
fn one_name<'a>(statement: &Statement<'a>) -> Result<&'a str> {
    // These are common in names, as in `dir /srv/render group`.
    let is_setting =
        |word: &str| SETTINGS.contains(&word) && !matches!(word, "group" | "quota" | "encrypt");
    let stray = |word: &&str| word.starts_with(['/', ';']) || is_setting(&word.to_lowercase());
    match statement.value.split_whitespace().skip(1).find(stray) {
        Some(word) if !statement.quoted => bail!(
            "is `{}` part of the value? If so quote the value; comments start with #",
            excerpt(word)
        ),
        _ => Ok(statement.value),
    }
}

fn parse_switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "" | "yes" | "y" | "on" | "true" | "1" => Ok(true),
        "no" | "n" | "off" | "false" | "0" => Ok(false),
        _ => bail!("expected yes, no or nothing"),
    }
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
