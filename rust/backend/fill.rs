// SPDX-License-Identifier: GPL-2.0

//! Fills: data from the server is copied to the store, which frees its folios.

use super::{file::CachedFile, generation::Epoch};
use crate::{
    store::{
        by_chunk,
        format::BLOCK,
        metrics::{Flow, Timed, Timer},
        Lane, Refusal,
    },
    sys::{
        fscache,
        netfs::WriteRequest,
        thread::now,
        trace::{self, Span},
    },
};
use core::ops::Range;
use kernel::sync::Arc;

/// A fill that may be done in several goes.
pub(super) struct Fill {
    file: Arc<CachedFile>,
    write: WriteRequest,
    /// Its generation and the size of the file, unless it cannot be trusted.
    generation: Option<(Epoch, u64)>,
    /// What has yet to be stored.
    rest: Range<u64>,
    stored: u64,
    pub(super) timer: Timer,
}

/// Stores or drops a fill, or parks it until there is room. It never waits for the disk.
pub(super) fn start(file: &Arc<CachedFile>, write: WriteRequest) {
    let (request, cache) = (write.request(), &file.cache);
    let timer = cache.store.metrics.timer(now());
    let generation = file.generation_of_fill(request);
    let mut rest = request.offset()..request.offset().saturating_add(request.len() as u64);
    if let Some((_, size)) = generation {
        // Only the last block of a file may be short.
        let end = if rest.end >= size {
            size
        } else {
            rest.end - rest.end % u64::from(BLOCK)
        };
        rest = rest.start.next_multiple_of(BLOCK.into()).min(end)..end;
    }
    let mut fill = Fill {
        file: file.clone(),
        write,
        generation,
        rest,
        stored: 0,
        timer,
    };
    trace::fill_start(|| (timer.id, fill.whole(), c""));
    // Overtaking parked fills would starve them, and scatter their files.
    let result = if cache.parking.bytes() > 0 && generation.is_some() {
        Err(Refusal::Busy)
    } else {
        fill.advance(timer.started)
    };
    match result {
        Err(Refusal::Busy) => cache.parking.park(fill),
        result => fill.finish(result),
    }
}

impl Fill {
    fn span(&self, offset: u64, len: u64) -> Span {
        let request = self.write.request();
        Span::new(request.inode(), request.id(), offset, len)
    }

    fn whole(&self) -> Span {
        self.span(
            self.write.request().offset(),
            self.write.request().len() as u64,
        )
    }

    pub(super) fn remaining(&self) -> u64 {
        self.rest.end - self.rest.start
    }

    /// Stores as much as there is room for.
    pub(super) fn advance(&mut self, time: u64) -> Result<(), Refusal> {
        let (file, request) = (&self.file, self.write.request());
        let (store, (epoch, size)) = (&file.cache.store, self.generation.ok_or(Refusal::Stale)?);
        store.health.check_storing(time)?;
        for part in by_chunk(self.rest.clone()) {
            let (from, len) = (
                (part.start - request.offset()) as usize,
                part.end - part.start,
            );
            let insisted = || {
                file.cache
                    .warming
                    .includes(&file.name)
                    .then_some(Lane::Main)
            };
            if let Some(lane) = store.placement(&file.name, part.start).or_else(insisted) {
                let staged = store.stage(&self.write, from, part.clone(), size)?;
                file.insert(request, epoch, lane, &staged)?;
                self.stored += len;
            } else {
                store.metrics.flows.add(Flow::Declined, len);
            }
            self.rest.start = part.end;
        }
        Ok(())
    }

    /// Drops what remains, and gives the folios back.
    pub(super) fn finish(self, result: Result<(), Refusal>) {
        let cache = &self.file.cache;
        if self.stored > 0 {
            cache.store.metrics.flows.add(Flow::Stored, self.stored);
            fscache::count_write();
        }
        let mut reason = c"ok";
        if let Err(refusal) = result {
            reason = cache.count_drop(refusal, self.remaining(), self.file.is_stored());
            trace::drop(|| (self.span(self.rest.start, self.remaining()), reason));
        }
        cache.store.metrics.finish(Timed::Fill, self.timer.started);
        trace::fill_done(|| (self.timer.id, self.whole(), reason));
    }
}
