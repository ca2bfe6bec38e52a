# SPDX-License-Identifier: GPL-2.0
"""The benchmark: host/ plans, boots and reports, and guest/ measures."""
