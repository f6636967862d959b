//! A map from a stream's ids, of which there can be very many.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rustc_hash::FxHashMap;

/// Keeps a 64-bit digest in the place of each id, which saves an allocation for every call and reply.
#[derive(Default)]
pub struct Ids<T>(FxHashMap<u64, T>);

fn digest(id: &str) -> u64 {
    FixedState::default().hash_one(id)
}

impl<T: Copy> Ids<T> {
    pub fn get(&self, id: &str) -> Option<T> {
        self.0.get(&digest(id)).copied()
    }

    pub fn insert(&mut self, id: &str, value: T) {
        self.0.insert(digest(id), value);
    }
}
