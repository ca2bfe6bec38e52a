# SPDX-License-Identifier: GPL-2.0

PREFIX ?= /usr/local
LARDERCTL ?= build/larderctl

.PHONY: larderctl deb install uninstall test-package

larderctl: $(LARDERCTL) ## Build build/larderctl

build/larderctl: $(shell find tools/larderctl/Cargo.* tools/larderctl/src rust/store/format* -type f)
	@tools/packaging/build-larderctl '$@'

deb: $(LARDERCTL) ## Build a Debian package in build/
	@tools/packaging/build-deb '$(LARDERCTL)' build

# A kernel that was asked for must fit. The running one need not, and a staged
# tree has nothing to do with it.
install: $(LARDERCTL) ## Install larderctl, the systemd unit and larder.ko, without DKMS
	@tools/packaging/install-tools '$(LARDERCTL)' '$(DESTDIR)' '$(PREFIX)'
	@echo 'larder: installed larderctl and larder.service in $(DESTDIR)$(PREFIX)'
ifneq ($(origin KDIR),file)
	@tools/packaging/install-module '$(KDIR)' '$(DESTDIR)' $(TOOLCHAIN)
else ifneq ($(DESTDIR),)
	@echo 'larder: larder.ko is not staged; name a kernel with KDIR= for that'
else ifeq ($(wildcard $(KDIR)/Makefile),)
	@echo 'larder: larder.ko is NOT installed, as the running kernel has no headers in $(KDIR);' \
		'install them, or name another kernel with KDIR=, and run make install again' >&2
else
	@tools/packaging/install-module '$(KDIR)' '' $(TOOLCHAIN)
endif

uninstall: ## Remove what make install installed, keeping cached data
	@tools/packaging/uninstall '$(DESTDIR)' '$(PREFIX)'

test-package: ## Install, upgrade and remove the package under systemd, also with SELinux
	@tools/packaging/test/run
