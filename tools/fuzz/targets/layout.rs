// SPDX-License-Identifier: GPL-2.0

//! File names and lengths, which no checksum protects.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u64, u32, &[u8])| {
    let (file_len, page, name) = input;
    larder_fuzz::layout(file_len, page, name);
});
