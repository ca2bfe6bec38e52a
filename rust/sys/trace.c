// SPDX-License-Identifier: GPL-2.0
/* Creates the tracepoints, and a function to fire each from Rust. */

#define CREATE_TRACE_POINTS
#include "trace.h"

#define EMIT_NOTE(name) \
	void larder_emit_##name(LARDER_NOTE_PROTO) { trace_larder_##name(span, reason); }
#define EMIT_FILE(name) \
	void larder_emit_##name(LARDER_FILE_PROTO) { trace_larder_##name(id, span, reason); }
#define EMIT_STORE(name) \
	void larder_emit_##name(LARDER_STORE_PROTO) { trace_larder_##name(id, bytes, error); }

LARDER_NOTE_EVENTS(EMIT_NOTE)
LARDER_FILE_EVENTS(EMIT_FILE)
LARDER_STORE_EVENTS(EMIT_STORE)
