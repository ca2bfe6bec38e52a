// SPDX-License-Identifier: GPL-2.0

//! Cases that are awkward to stage in a guest. The guest tests cover each reason for real.

use super::*;

const NFS: &str = "nfs4 srv:/data rw,vers=4.2,rsize=1048576,wsize=1048576";

/// Larder running, with mounts given as `DEV POINT FSTYPE SOURCE OPTIONS` and a volume for each key.
fn machine(mounts: &[&str], keys: &[&str]) -> Mounts {
    let row = |mount: &&str| {
        let ([dev, point], rest) = crate::kernel::leading_fields(mount).unwrap();
        format!("30 1 {dev} / {point} rw shared:1 - {rest}\n")
    };
    let volume = |key: &&str| Volume {
        key: key.replace(' ', "\\x20"),
        ..Default::default()
    };
    Mounts {
        all: table::parse_mountinfo(mounts.iter().map(row).collect::<String>().as_bytes()),
        volumes: keys.iter().map(volume).collect(),
        mounted_keys: keys.iter().map(ToString::to_string).collect(),
        running: true,
        own_tag: "farm".into(),
        chosen_cache: ChosenCache {
            tag: Some("farm".into()),
            has_backend: true,
        },
        ..Default::default()
    }
}

fn reasons(mounts: &Mounts) -> Vec<&'static str> {
    let code = |mount| {
        mounts
            .why_not_cached(mount)
            .map_or("cached", |reason| reason.code())
    };
    mounts.all.iter().map(code).collect()
}

fn keys_of(mounts: &Mounts, index: usize) -> Vec<&str> {
    let volumes = mounts.volumes_of(&mounts.all[index]);
    volumes.iter().map(|volume| volume.key.as_str()).collect()
}

#[test]
fn local_mounts_are_left_out_and_names_unescaped() {
    let mounts = machine(
        &[
            "8:1 / ext4 /dev/sda1 rw",
            &format!(r"0:40 /a\040b\012\134 {NFS}"),
        ],
        &[],
    );
    assert_eq!(mounts.all.len(), 1);
    assert_eq!(mounts.all[0].point, PathBuf::from("/a b\n\\"));
}

#[test]
fn fstab_shows_an_ignored_fsc_only_for_a_later_mount() {
    let mut mounts = machine(&[&format!("0:40 /a {NFS}"), &format!("0:40 /b {NFS}")], &[]);
    assert_eq!(reasons(&mounts), ["no_fsc", "no_fsc"]);
    mounts.fstab = table::parse_fstab(b"srv:/data /a nfs fsc\nsrv:/data\t/b/\tnfs\tro,fsc 0 0\n");
    assert_eq!(reasons(&mounts), ["no_fsc", "fsc_ignored"]);
    mounts.utab = table::parse_utab(b"SRC=srv:/data TARGET=/b ROOT=/ ATTRS=vers=4.2\n");
    assert_eq!(reasons(&mounts), ["no_fsc", "no_fsc"]);
}

#[test]
#[cfg(target_endian = "little")]
fn an_nfs_mount_that_has_read_nothing_is_matched_by_its_key() {
    let v4 = "nfs,4.2,2,108,100000a,ab,,,c0,100000,100000,bb8,ea60,7530,ea60,1";
    let v6 = "nfs,4.2,a,108,fd,,,1000000,ab,,,c0,100000,100000,bb8,ea60,7530,ea60,1";
    let named = format!("{v4},x");
    let others = [
        v4.replace("ab", "ac"),
        v4.replace("4.2", "4.1"),
        v4.replace(",,c0", ",1,c0"),
    ];
    let mut mounts = machine(
        &[
            &format!("0:40 /a {NFS},fsc,addr=10.0.0.1"),
            &format!("0:41 /b {NFS},fsc=x,addr=10.0.0.1"),
            &format!("0:42 /c {NFS},fsc,addr=fd00::1"),
        ],
        &[&others[0], &others[1], &others[2], v4, &named, v6],
    );
    let rows = [40, 41, 42].map(|minor| format!("v4 0a000001  801 0:{minor}  ab:0  yes\n"));
    mounts.nfs_superblocks = NfsSuperblock::parse_all(&format!("NV\n{}", rows.concat()));
    assert_eq!(
        [0, 1, 2].map(|index| keys_of(&mounts, index)),
        [[v4], [&named], [v6]]
    );
}

#[test]
fn smb_mounts_share_a_volume_unless_their_connections_differ() {
    let smb = |dev, user| {
        format!(r"0:{dev} /m{dev} cifs //srv/my\040share/d{dev} fsc,username={user},addr=10.0.0.1")
    };
    let mounts = machine(
        &[&smb(40, "ann"), &smb(41, "ann"), &smb(42, "bob")],
        &["cifs,10.0.0.1:445,other", "cifs,10.0.0.1:445,my share"],
    );
    assert_eq!(reasons(&mounts), ["cached", "cached", "key_in_use"]);
    assert_eq!(keys_of(&mounts, 1), [r"cifs,10.0.0.1:445,my\x20share"]);
}

#[test]
fn a_second_9p_mount_needs_a_cachetag() {
    let mounts = machine(
        &[
            "0:40 /a 9p 10.0.0.1 rw,aname=/x,cache=0x8f",
            "0:41 /b 9p 10.0.0.1 rw,aname=/x,cache=0x8f",
            "0:42 /c 9p 10.0.0.1 rw,aname=/x,cache=0x8f,cachetag=c",
            "0:43 /d 9p 10.0.0.1 rw,aname=/x,cache=0xf",
        ],
        &["9p,10.0.0.1,;x", "9p,10.0.0.1,c"],
    );
    assert_eq!(
        reasons(&mounts),
        ["cached", "key_in_use", "cached", "no_fsc"]
    );
}
