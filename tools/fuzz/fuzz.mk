# SPDX-License-Identifier: GPL-2.0

FUZZ_SECONDS ?= 60
FUZZ_TARGETS = $(basename $(notdir $(wildcard tools/fuzz/targets/*.rs)))

# The parsers have no unsafe code, so a sanitizer would add nothing but the need
# for a nightly compiler. Overflow checks and assertions stay on.
.PHONY: fuzz
fuzz: ## Fuzz the format's parsers, for FUZZ_SECONDS a target; needs cargo-fuzz
	@cargo fuzz --version >/dev/null 2>&1 || \
		{ echo 'cargo-fuzz is missing; run: cargo install cargo-fuzz' >&2; exit 1; }
	set -e; cd tools/fuzz; for target in $(FUZZ_TARGETS); do \
		cargo fuzz run --fuzz-dir . --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS) \
			-max_len=4200 -len_control=0 -use_value_profile=1 -timeout=10; \
	done
