# SPDX-License-Identifier: GPL-2.0

.PHONY: bench bench-quick

bench: ## Compare no cache, cachefiles and Larder; B='--help' shows the choices
	@tools/bench/run $(B)

bench-quick: ## A smaller benchmark that takes a few minutes
	@tools/bench/run --plan quick $(B)
