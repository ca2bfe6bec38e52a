// SPDX-License-Identifier: GPL-2.0

//! Whether this kernel, and the next one to boot, have a module that fits.

use super::boot::next_kernel;
use super::finding::Finding;
use crate::kernel::parameters::{module_is_loaded, run_module_tool};
use crate::output::printable;
use anyhow::{Context, Result};

const BUILD: &str = "run `dpkg-reconfigure larder`, which builds it or says what is missing; \
    without the package, run `make install`, with KDIR= for another kernel";

pub fn check() -> Vec<Finding> {
    let running = rustix::system::uname();
    let running = running.release().to_string_lossy();
    let checked = |result: Result<Finding>| {
        result.unwrap_or_else(|error| Finding::unchecked("the installed module", &error))
    };
    vec![
        checked(check_running(&running)),
        checked(check_next(&next_kernel().unwrap_or(running.into()))),
    ]
}

fn check_running(release: &str) -> Result<Finding> {
    let name = printable(release);
    if module_is_loaded() {
        return Ok(Finding::ok(
            "loaded",
            format_args!("loaded in Linux {name}"),
        ));
    }
    Ok(match fault(release)? {
        None => Finding::ok("installed", format_args!("installed for Linux {name}")),
        Some(fault) => Finding::problem(
            "no_module",
            format_args!("this kernel, Linux {name}, {fault}"),
            BUILD,
        ),
    })
}

fn check_next(release: &str) -> Result<Finding> {
    let next = format!("Linux {}, which boots next,", printable(release));
    Ok(match fault(release)? {
        None => Finding::ok("next_module", format_args!("{next} has it")),
        Some(fault) => Finding::problem(
            "no_next_module",
            format_args!("{next} {fault}, and will run without the cache"),
            BUILD,
        ),
    })
}

/// What keeps `modprobe larder` from working in that kernel.
fn fault(release: &str) -> Result<Option<String>> {
    let answer = run_module_tool("modinfo", &["-k", release, "-F", "vermagic", "larder"])
        .context("cannot run modinfo")?;
    let vermagic = String::from_utf8_lossy(&answer.stdout);
    Ok(match vermagic.split_whitespace().next() {
        None => Some("has no larder module".into()),
        Some(built_for) if built_for == release => None,
        Some(built_for) => Some(format!(
            "has a larder module that was built for Linux {}",
            printable(built_for)
        )),
    })
}

/// The module's files in `/proc` could not be read.
pub fn not_understood(error: &anyhow::Error) -> Finding {
    Finding::problem(
        "other_version",
        format_args!("{error:#}"),
        "load the installed module: `larderctl stop && rmmod larder && larderctl start`",
    )
}
