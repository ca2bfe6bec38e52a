# SPDX-License-Identifier: GPL-2.0

.PHONY: bench-files

bench-files: ## Measure larderctl's memory natively, on a million files; B=20000 sets another number
	@tools/testing/build cargo larderctl test --release --bin larderctl \
		--config 'env.FILES="$(or $(B),1000000)"' --config 'env.TMPDIR="/cache"' \
		-- --ignored --exact bench::peak_memory
