// SPDX-License-Identifier: GPL-2.0

//! Any bytes under a valid checksum, so that the fuzzer reaches the fields behind it.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| larder_fuzz::sealed(input));
