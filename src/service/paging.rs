//! Pages of lists, bounded by count and by bytes. A page token is the last item's name.

use prost::Message;

use crate::contract::limits::Limits;

/// Records are read this many at a time, so that a page of large ones takes bounded memory.
pub const RECORDS_PER_READ: usize = 128;
const DEFAULT_SIZE: usize = 100;
const MAX_SIZE: usize = 1000;

pub struct Page<T> {
    pub items: Vec<T>,
    /// An item was left for the next page.
    pub has_more: bool,
    size: usize,
    room_bytes: usize,
}

impl<T: Message> Page<T> {
    pub fn new(page_size: u32, limits: &Limits) -> Self {
        let size = if page_size == 0 { DEFAULT_SIZE } else { MAX_SIZE.min(page_size as usize) };
        Self {
            items: Vec::new(),
            has_more: false,
            size,
            room_bytes: limits.max_message_bytes - 1024,
        }
    }

    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) {
        for item in items {
            // With room for what is added to an item once its page is cut.
            let bytes = item.encoded_len() + 32;
            self.has_more |= self.items.len() == self.size
                || (bytes > self.room_bytes && !self.items.is_empty());
            if self.has_more {
                return;
            }
            self.room_bytes = self.room_bytes.saturating_sub(bytes);
            self.items.push(item);
        }
    }

    /// The items, and the token for the next page.
    pub fn finish(self, name: fn(&T) -> &str) -> (Vec<T>, String) {
        let token = self.items.last().filter(|_| self.has_more).map(|last| name(last).to_owned());
        (self.items, token.unwrap_or_default())
    }

    /// One page of items that are in the order of their names.
    pub fn of<'a>(
        items: impl Iterator<Item = &'a T>,
        name: fn(&T) -> &str,
        (page_size, page_token): (u32, &str),
        limits: &Limits,
    ) -> (Vec<T>, String)
    where
        T: Clone + 'a,
    {
        let mut page = Self::new(page_size, limits);
        page.extend(items.filter(|item| name(item) > page_token).cloned());
        page.finish(name)
    }
}
