// SPDX-License-Identifier: GPL-2.0

//! Which kernel the machine will boot next.

use std::fs;

/// The kernel in `/boot` that GRUB is set to, else the newest, as boot loaders choose by default.
pub fn next_kernel() -> Option<String> {
    let images = fs::read_dir("/boot").ok()?.flatten();
    let releases: Vec<String> = images
        .filter_map(|image| Some(image.file_name().to_str()?.strip_prefix("vmlinuz-")?.into()))
        .collect();
    let grub = |name| {
        let read = |dir| fs::read_to_string(format!("/boot/{dir}/{name}"));
        read("grub").or_else(|_| read("grub2")).unwrap_or_default()
    };
    choose(releases, grub_entry(&grub("grub.cfg"), &grub("grubenv")))
}

/// The name of the menu entry that GRUB will boot.
fn grub_entry<'a>(config: &'a str, environment: &'a str) -> &'a str {
    let last = |text: &'a str, prefix| {
        let mut lines = text.lines().rev();
        lines.find_map(|line| line.trim_start().strip_prefix::<&str>(prefix))
    };
    let once = last(environment, "next_entry=").filter(|entry| !entry.is_empty());
    let usual = match last(config, "set default=") {
        Some(entry) if entry.contains("saved_entry") => last(environment, "saved_entry="),
        entry => entry,
    };
    once.or(usual).unwrap_or_default()
}

fn choose(mut releases: Vec<String>, entry: &str) -> Option<String> {
    releases.retain(|release| !release.ends_with(".old") && !release.contains("rescue"));
    let named = releases.iter().filter(|release| entry.contains(*release));
    let chosen = named.max_by_key(|release| release.len());
    let newest = || releases.iter().max_by_key(|release| age_order(release));
    chosen.or_else(newest).cloned()
}

/// By version, then a release after its candidates, then by the distribution's numbers.
fn age_order(release: &str) -> impl Ord {
    let numbers = |text: &str| -> Vec<u64> {
        let runs = text.split(|c: char| !c.is_ascii_digit());
        runs.filter_map(|digits| digits.parse().ok()).collect()
    };
    let end = release.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (version, rest) = release.split_at(end.unwrap_or(release.len()));
    (numbers(version), !rest.starts_with("-rc"), numbers(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_kernel_boots_by_default() {
        for (older, newer) in [
            ("7.3.9+deb13-amd64", "7.3.10+deb13-amd64"),
            ("6.12.107-amd64", "7.2-amd64"),
            ("7.4.0-rc7", "7.4.0"),
            ("7.3.0-9-generic", "7.3.0-10-generic"),
            ("7.4.0.old", "7.3.0"),
        ] {
            for releases in [[older, newer], [newer, older]] {
                let chosen = choose(releases.map(String::from).to_vec(), "\"0\"");
                assert_eq!(chosen.as_deref(), Some(newer));
            }
        }
    }

    #[test]
    fn grub_can_name_another() {
        let next = |default: &str, environment| {
            let config = format!(
                "if [ \"${{next_entry}}\" ] ; then\n   set default=\"${{next_entry}}\"\nelse\n   \
                 set default=\"{default}\"\nfi\n"
            );
            let releases = ["7.2.1", "7.2.10", "7.3.8"].map(String::from).to_vec();
            choose(releases, grub_entry(&config, environment)).unwrap()
        };
        let saved = "saved_entry=gnulinux-7.2.10-advanced\nnext_entry=\n";
        assert_eq!(next("0", saved), "7.3.8");
        assert_eq!(next("${saved_entry}", saved), "7.2.10");
        assert_eq!(next("Advanced>Debian, with Linux 7.2.1", saved), "7.2.1");
        assert_eq!(next("0", "next_entry=gnulinux-7.2.1-advanced\n"), "7.2.1");
    }
}
