// SPDX-License-Identifier: GPL-2.0

//! Any bytes of any length, as a damaged disk gives them.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| larder_fuzz::raw(input));
