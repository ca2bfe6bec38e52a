# SPDX-License-Identifier: GPL-2.0

.PHONY: bench-store

bench-store: ## Run the store natively beside fio, on the disk that holds ~/.cache
	@mkdir -p build/bench
	@tools/testing/build cargo store run --release -- /cache /src/build/bench/store.json
