//! Which entry is next, for each key. It does no I/O, and its memory does not grow with a backlog.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use ackwell_store::format::consumer::EntryRef;
use ackwell_store::format::{EntryId, Lane};
use ackwell_store::operations::ownership::KeyRange;

/// A number of entries, and their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub count: usize,
    pub bytes: usize,
}

impl Load {
    fn add(&mut self, size: usize) {
        self.count += 1;
        self.bytes += size;
    }

    fn remove(&mut self, size: usize) {
        self.count -= 1;
        self.bytes -= size;
    }
}

pub(super) type Key = Arc<str>;

/// The most entries that one key keeps in memory behind its first.
const MAX_QUEUE_LENGTH: usize = 256;

/// The entries of a lane from one id to another, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct IdRange {
    pub lane: Lane,
    pub first: EntryId,
    pub last: EntryId,
}

pub(super) struct Item<T> {
    pub key: Key,
    pub entry_ref: EntryRef,
    pub size: usize,
    /// The end of its backoff, if that is still to come.
    pub not_before: Option<Instant>,
    pub value: T,
}

/// A request for pending entries.
#[derive(Clone, Copy)]
pub(super) struct Scan {
    pub range: IdRange,
    /// Its reply says nothing of what was evicted after this.
    number: u64,
}

struct KeyQueue<T> {
    is_busy: bool,
    /// Empty unless it is busy.
    items: VecDeque<Item<T>>,
    /// For each lane, where its entries that are not in memory lie, and since when.
    evicted: Vec<(IdRange, u64)>,
    delayed_until: Option<Instant>,
}

pub(super) struct KeyQueues<T> {
    queues: HashMap<Key, KeyQueue<T>>,
    /// The entry that each busy queue has given out.
    heads: HashMap<EntryRef, Key>,
    delayed: BTreeSet<(Instant, Key)>,
    /// The start of each evicted range, but for queues that are delayed.
    evicted: BTreeSet<(Lane, EntryId, Key)>,
    queued: Load,
    budget: Load,
    scan_count: u64,
    eviction_count: usize,
    /// Scans sweep one way, so that each serves every queue on its path and none starves.
    sweep: (Lane, EntryId),
}

impl<T> KeyQueues<T> {
    pub fn new(budget: Load) -> Self {
        let (queues, heads, delayed, evicted, queued) = Default::default();
        let sweep = (Lane::High, EntryId::default());
        Self {
            queues,
            heads,
            delayed,
            evicted,
            queued,
            budget,
            scan_count: 0,
            eviction_count: 0,
            sweep,
        }
    }

    /// How many keys have unfinished entries.
    pub fn count_keys(&self) -> usize {
        self.queues.len()
    }

    pub fn get_queued_load(&self) -> Load {
        self.queued
    }

    pub fn list_heads(&self) -> impl ExactSizeIterator<Item = EntryRef> {
        self.heads.keys().copied()
    }

    pub fn has_evicted(&self) -> bool {
        !self.evicted.is_empty() || !self.delayed.is_empty()
    }

    /// Discards all but the entries that it has given out.
    pub fn reset(&mut self) {
        let heads = std::mem::take(&mut self.heads);
        let queues = heads.values().map(|key| (key.clone(), KeyQueue::new(true))).collect();
        *self = Self { heads, queues, scan_count: self.scan_count, ..Self::new(self.budget) };
    }

    /// Takes a lane's next entry. Returns it back if it may start now.
    pub fn push(&mut self, item: Item<T>) -> Option<Item<T>> {
        let (EntryRef { lane, id }, key) = (item.entry_ref, item.key.clone());
        if let Some(until) = item.not_before {
            self.delay_key(&key, until);
        }
        let has_capacity =
            self.queued.count < self.budget.count && self.queued.bytes < self.budget.bytes;
        let max_length = if has_capacity { self.get_max_length() } else { 0 };
        let queue = self.queues.entry(key.clone()).or_insert_with(|| KeyQueue::new(false));
        let is_behind_evicted = queue.delayed_until.is_some() || queue.find_evicted(lane).is_some();
        if is_behind_evicted || (queue.is_busy && queue.items.len() >= max_length) {
            self.evict_range(&key, IdRange { lane, first: id, last: id });
        } else if queue.is_busy {
            self.queued.add(item.size);
            queue.items.push_back(item);
        } else {
            queue.is_busy = true;
            self.heads.insert(item.entry_ref, key);
            return Some(item);
        }
        None
    }

    /// Redis has the disposition of an entry: it is done, or is to run at `retry_at`. Returns its
    /// key's next, if that may start now.
    pub fn finish(&mut self, entry_ref: EntryRef, retry_at: Option<Instant>) -> Option<Item<T>> {
        let key = self.heads.remove(&entry_ref)?;
        if let Some(until) = retry_at {
            self.delay_key(&key, until);
            self.evict_range(
                &key,
                IdRange { lane: entry_ref.lane, first: entry_ref.id, last: entry_ref.id },
            );
        }
        let queue = self.queues.get_mut(&key)?;
        let Some(next) = queue.items.pop_front() else {
            queue.is_busy = false;
            self.remove_if_empty(&key);
            return None;
        };
        self.queued.remove(next.size);
        self.heads.insert(next.entry_ref, key);
        Some(next)
    }

    /// When the first queue that is delayed is due.
    pub fn get_next_due(&self) -> Option<Instant> {
        self.delayed.first().map(|(until, _)| *until)
    }

    /// The entries to fetch, if some queue has capacity for what it evicted.
    pub fn begin_scan(&mut self, now: Instant) -> Option<Scan> {
        while self.get_next_due().is_some_and(|until| until <= now) {
            let (_, key) = self.delayed.pop_first()?;
            let queue = self.queues.get_mut(&key)?;
            queue.delayed_until = None;
            self.evicted.extend(
                queue.evicted.iter().map(|(stored, _)| (stored.lane, stored.first, key.clone())),
            );
            self.remove_if_empty(&key);
        }
        let needs_fetch = |(_, _, key): &&(Lane, EntryId, Key)| {
            let has_capacity = self.queued.count < self.budget.count / 2
                && self.queued.bytes < self.budget.bytes / 2;
            let queue = &self.queues[key];
            !queue.is_busy || (has_capacity && queue.items.len() <= self.get_max_length() / 2)
        };
        let ahead = self.evicted.range((self.sweep.0, self.sweep.1, Key::default())..);
        let first = ahead.chain(&self.evicted).find(needs_fetch)?;
        let (lane, from, _) = *first;
        let near =
            self.evicted.range(first..).take(MAX_QUEUE_LENGTH).filter(|stored| stored.0 == lane);
        let to = near
            .filter_map(|(_, _, key)| self.queues[key].find_evicted(lane))
            .map(|stored| stored.last)
            .max()?;
        self.scan_count += 1;
        Some(Scan { range: IdRange { lane, first: from, last: to }, number: self.scan_count })
    }

    /// Takes every pending entry from the start of a scan to `end`. Returns those that may start.
    pub fn finish_scan(&mut self, scan: Scan, end: EntryId, items: Vec<Item<T>>) -> Vec<Item<T>> {
        let IdRange { lane, first: from, .. } = scan.range;
        let within = self.evicted.range((lane, from, Key::default())..);
        let within: Vec<_> =
            within.take_while(|stored| (stored.0, stored.1) <= (lane, end)).cloned().collect();
        let mut served = HashMap::new();
        for start in within {
            let Some(queue) = self.queues.get_mut(&start.2) else { continue };
            let is_older =
                |(stored, since): &(IdRange, u64)| stored.lane == lane && *since < scan.number;
            if let Some(index) = queue.evicted.iter().position(is_older) {
                self.evicted.remove(&start);
                served.insert(start.2, queue.evicted.swap_remove(index).0);
            }
        }
        let was_evicted = |item: &Item<T>| {
            served
                .get(&item.key)
                .is_some_and(|stored| (stored.first..=stored.last).contains(&item.entry_ref.id))
        };
        let ready =
            items.into_iter().filter(was_evicted).filter_map(|item| self.push(item)).collect();
        for (key, stored) in served {
            if stored.last > end {
                self.evict_range(&key, IdRange { first: end.increment(), ..stored });
            }
            self.remove_if_empty(&key);
        }
        self.sweep = (lane, end.increment());
        ready
    }

    pub fn contains_key(&self, key: &Key) -> bool {
        self.queues.contains_key(key)
    }

    /// Returns the key of an entry that it has given out.
    pub fn get_head_key(&self, entry_ref: EntryRef) -> Option<&Key> {
        self.heads.get(&entry_ref)
    }

    /// Returns how often entries have been evicted since the last reset.
    pub fn count_evictions(&self) -> usize {
        self.eviction_count
    }

    /// Returns, for each key and lane, a range that has all its unfinished entries below `next_ids`.
    pub fn list_ranges(&self, next_ids: [EntryId; 4]) -> Vec<KeyRange> {
        let mut bounds = BTreeMap::<(&Key, Lane), (EntryId, EntryId)>::new();
        let mut include = |key, lane: Lane, first: EntryId, last: EntryId| {
            if first < next_ids[lane as usize] {
                let known = bounds.entry((key, lane)).or_insert((first, last));
                *known = (known.0.min(first), known.1.max(last));
            }
        };
        for (entry_ref, key) in &self.heads {
            include(key, entry_ref.lane, entry_ref.id, entry_ref.id);
        }
        for (key, queue) in &self.queues {
            for Item { entry_ref, .. } in &queue.items {
                include(key, entry_ref.lane, entry_ref.id, entry_ref.id);
            }
            for (range, _) in &queue.evicted {
                include(key, range.lane, range.first, range.last);
            }
        }
        let to_range = |((key, lane), (first, last)): ((&Key, _), _)| KeyRange {
            key: key.to_string(),
            lane,
            first,
            last,
        };
        bounds.into_iter().map(to_range).collect()
    }

    /// After a reset, takes what `list_ranges` gave as evicted entries. Returns their keys.
    pub fn restore_ranges(&mut self, ranges: Vec<KeyRange>) -> HashSet<Key> {
        let running: HashMap<_, _> =
            self.heads.iter().map(|(entry_ref, key)| (key.clone(), *entry_ref)).collect();
        let mut keys = HashSet::new();
        for KeyRange { key, lane, mut first, last } in ranges {
            let key = Key::from(key);
            // An entry that is still running is its key's first, and must not be given out again.
            if let Some(head) = running.get(&key).filter(|head| head.lane == lane) {
                first = first.max(head.id.increment());
            }
            if first <= last && Lane::READ.contains(&lane) {
                self.queues.entry(key.clone()).or_insert_with(|| KeyQueue::new(false));
                self.evict_range(&key, IdRange { lane, first, last });
            }
            keys.insert(key);
        }
        keys
    }

    /// A fair share of the budget, so that blocked keys leave capacity for the others.
    fn get_max_length(&self) -> usize {
        (2 * self.budget.count / self.queues.len().max(1)).clamp(2, MAX_QUEUE_LENGTH)
    }

    fn delay_key(&mut self, key: &Key, until: Instant) {
        let queue = self.queues.entry(key.clone()).or_insert_with(|| KeyQueue::new(false));
        if let Some(earlier) = queue.delayed_until.replace(until) {
            self.delayed.remove(&(earlier, key.clone()));
        }
        self.delayed.insert((until, key.clone()));
        for (stored, _) in &queue.evicted {
            self.evicted.remove(&(stored.lane, stored.first, key.clone()));
        }
        for Item { entry_ref: EntryRef { lane, id }, size, .. } in std::mem::take(&mut queue.items)
        {
            self.queued.remove(size);
            self.evict_range(key, IdRange { lane, first: id, last: id });
        }
    }

    fn evict_range(&mut self, key: &Key, mut range: IdRange) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        self.eviction_count += 1;
        if let Some(index) = queue.evicted.iter().position(|(stored, _)| stored.lane == range.lane)
        {
            let stored = &mut queue.evicted[index].0;
            range.last = range.last.max(stored.last);
            if stored.first <= range.first {
                stored.last = range.last;
                return;
            }
            self.evicted.remove(&(stored.lane, stored.first, key.clone()));
            queue.evicted.swap_remove(index);
        }
        queue.evicted.push((range, self.scan_count));
        if queue.delayed_until.is_none() {
            self.evicted.insert((range.lane, range.first, key.clone()));
        }
    }

    fn remove_if_empty(&mut self, key: &Key) {
        let is_empty = |queue: &KeyQueue<T>| {
            !queue.is_busy && queue.evicted.is_empty() && queue.delayed_until.is_none()
        };
        if self.queues.get(key).is_some_and(is_empty) {
            self.queues.remove(key);
        }
    }
}

impl<T> KeyQueue<T> {
    fn new(is_busy: bool) -> Self {
        Self { is_busy, items: VecDeque::new(), evicted: Vec::new(), delayed_until: None }
    }

    fn find_evicted(&self, lane: Lane) -> Option<IdRange> {
        self.evicted.iter().map(|(stored, _)| *stored).find(|stored| stored.lane == lane)
    }
}

#[cfg(test)]
mod tests;
