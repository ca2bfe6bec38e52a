// SPDX-License-Identifier: GPL-2.0

//! S3-FIFO, the published policy that Larder is measured against.
//!
//! New data enters a small queue. What is hit there twice moves on to the main queue, and the rest
//! is evicted but remembered: if it comes back, it enters the main queue directly.

use std::collections::VecDeque;

const HITS_TO_MOVE: u8 = 2;
const MOST_HITS: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Small,
    Main,
    Ghost,
}

#[derive(Clone, Copy, Default)]
struct Piece {
    place: Option<Place>,
    hits: u8,
    /// Counts its moves, to tell its present entry in a queue from those that it has left behind.
    moves: u32,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<(usize, u32)>,
    blocks: u64,
}

pub(crate) struct S3Fifo<'a> {
    sizes: &'a [u64],
    capacity: u64,
    pieces: Vec<Piece>,
    queues: [Queue; 3],
    was_full: bool,
}

impl<'a> S3Fifo<'a> {
    /// An empty cache of `capacity` blocks, for pieces of these `sizes`.
    pub(crate) fn new(sizes: &'a [u64], capacity: u64) -> Self {
        Self {
            sizes,
            capacity,
            pieces: vec![Piece::default(); sizes.len()],
            queues: Default::default(),
            was_full: false,
        }
    }

    /// Returns the blocks that hit.
    pub(crate) fn read(&mut self, piece: usize) -> u64 {
        let small_is_full = self.blocks(Place::Small) >= self.capacity / 10;
        let Piece { place, hits, .. } = &mut self.pieces[piece];
        let destination = match place {
            // Until the cache is full, the main queue takes what the small one has no room for.
            None if !self.was_full && small_is_full => Place::Main,
            None => Place::Small,
            Some(Place::Ghost) => Place::Main,
            Some(_) => {
                *hits = MOST_HITS.min(*hits + 1);
                return self.sizes[piece];
            }
        };
        self.put(piece, None, 0);
        if self.sizes[piece] <= self.capacity {
            while self.cached() + self.sizes[piece] > self.capacity {
                self.advance();
            }
            self.put(piece, Some(destination), 0);
        }
        0
    }

    /// Moves or evicts the oldest piece of one queue.
    fn advance(&mut self) {
        self.was_full = true;
        let main_share = self.capacity - self.capacity / 10;
        if self.blocks(Place::Main) > main_share || self.blocks(Place::Small) == 0 {
            let piece = self.oldest(Place::Main);
            match self.pieces[piece].hits {
                0 => self.put(piece, None, 0),
                hits => self.put(piece, Some(Place::Main), hits - 1),
            }
        } else {
            let piece = self.oldest(Place::Small);
            let is_kept = self.pieces[piece].hits >= HITS_TO_MOVE;
            self.put(
                piece,
                Some(if is_kept { Place::Main } else { Place::Ghost }),
                0,
            );
        }
        while self.blocks(Place::Ghost) > main_share {
            let piece = self.oldest(Place::Ghost);
            self.put(piece, None, 0);
        }
    }

    fn oldest(&mut self, place: Place) -> usize {
        let entries = &mut self.queues[place as usize].entries;
        std::iter::from_fn(|| entries.pop_front())
            .find_map(|(piece, moves)| (self.pieces[piece].moves == moves).then_some(piece))
            .expect("a queue with blocks has a piece")
    }

    fn put(&mut self, piece: usize, place: Option<Place>, hits: u8) {
        let moves = self.pieces[piece].moves.wrapping_add(1);
        let old = std::mem::replace(&mut self.pieces[piece], Piece { place, hits, moves });
        if let Some(place) = old.place {
            self.queues[place as usize].blocks -= self.sizes[piece];
        }
        if let Some(place) = place {
            let queue = &mut self.queues[place as usize];
            queue.blocks += self.sizes[piece];
            queue.entries.push_back((piece, moves));
        }
    }

    fn blocks(&self, place: Place) -> u64 {
        self.queues[place as usize].blocks
    }

    fn cached(&self) -> u64 {
        self.blocks(Place::Small) + self.blocks(Place::Main)
    }
}
