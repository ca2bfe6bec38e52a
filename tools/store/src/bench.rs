// SPDX-License-Identifier: GPL-2.0

//! `bench-store DIRECTORY [JSON]`: the module's store, natively.

mod driver;
mod generated;
mod hollow;
#[path = "../../../rust"]
#[allow(dead_code, unused_imports, reason = "the rest of the module uses more")]
mod module {
    pub(crate) mod store;
    pub(crate) mod testing;
}
mod platform;
mod real_disk;
mod scale;
mod speed;

use module::{store, testing};
use serde_json::{json, Value};
use speed::Result;
use std as runtime;
use std::{env, fs, process::ExitCode};

fn run() -> Result {
    let mut arguments = env::args_os().skip(1);
    let directory = arguments
        .next()
        .ok_or("usage: bench-store DIRECTORY [JSON]")?;
    let mut rows = speed::measure(directory.as_ref())?;
    scale::measure(&mut rows);
    println!("{:60}{:>10}  Target", "Work", "Figure");
    for (work, figure, target) in &rows {
        println!("{work:60}{figure:10.2}  {target}");
    }
    let object = |(work, figure, target)| json!({"work": work, "figure": figure, "target": target});
    let json: Value = rows.into_iter().map(object).collect();
    Ok(arguments
        .next()
        .map_or(Ok(()), |path| fs::write(path, format!("{json:#}\n")))?)
}

fn main() -> ExitCode {
    let report = |error| eprintln!("bench-store: {error}");
    run()
        .map_err(report)
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
