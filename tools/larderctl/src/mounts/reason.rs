// SPDX-License-Identifier: GPL-2.0

//! Why a mount is not cached, and what to do about it.

use std::fmt;

#[derive(Debug, PartialEq)]
pub enum Reason {
    /// `shared_with` is another mount of the same NFS superblock.
    NoFsc {
        shared_with: Option<String>,
    },
    FscIgnored {
        shared_with: Option<String>,
    },
    NoCacheMode,
    /// The client reads past its page cache, because of this option.
    Uncached {
        option: &'static str,
    },
    KeyInUse {
        remedy: &'static str,
    },
    OtherBackend {
        tag: String,
    },
    OtherTag {
        tag: String,
    },
    NotRunning,
    /// The cache is starting or stopping.
    InTransition,
    Unknown,
}

impl Reason {
    /// The stable name, for JSON and metrics.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoFsc { .. } | Self::NoCacheMode => "no_fsc",
            Self::FscIgnored { .. } => "fsc_ignored",
            Self::Uncached { .. } => "direct_io",
            Self::KeyInUse { .. } => "key_in_use",
            Self::OtherBackend { .. } => "other_backend",
            Self::OtherTag { .. } => "other_tag",
            Self::NotRunning | Self::InTransition => "not_running",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoFsc { shared_with: None } => {
                write!(
                    f,
                    "mounted without fsc; unmount it and mount it with -o fsc"
                )
            }
            Self::NoFsc {
                shared_with: Some(other),
            } => write!(
                f,
                "mounted without fsc, which is ignored while the export is also mounted at \
                 {other}; unmount both and mount them with -o fsc"
            ),
            Self::FscIgnored { shared_with } => {
                write!(
                f,
                "fsc was ignored because the export was already mounted without it ({}); unmount \
                 all its mounts first, or add nosharecache",
                shared_with.as_deref().unwrap_or("since unmounted, or in another namespace")
            )
            }
            Self::NoCacheMode => {
                write!(
                    f,
                    "mounted without cache=fscache, which 9p needs instead of fsc"
                )
            }
            Self::Uncached { option } => {
                write!(
                    f,
                    "{option} sends every read to the server; mount it without"
                )
            }
            Self::KeyInUse { remedy } => {
                write!(
                    f,
                    "fscache refused it, as another mount has the same key; {remedy}"
                )
            }
            Self::OtherBackend { tag } => write!(
                f,
                "another backend has it, under the tag {tag}; stop cachefilesd, then run \
                 `larderctl start`"
            ),
            Self::OtherTag { tag } => write!(
                f,
                "it holds the tag {tag}, and Larder is set to another; `larderctl start` takes \
                 that tag over"
            ),
            Self::NotRunning => write!(f, "Larder is not running; run `larderctl start`"),
            Self::InTransition => write!(f, "Larder is starting or stopping"),
            Self::Unknown => write!(
                f,
                "the module cannot examine it, as happens during a remount or an unmount"
            ),
        }
    }
}
