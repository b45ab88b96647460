//! A map that knows which of its entries have been edited, so that a turn looks only at those.

use std::collections::BTreeMap;

pub struct Tracked<K, V> {
    entries: BTreeMap<K, Entry<V>>,
    edited: Vec<K>,
}

struct Entry<V> {
    value: V,
    is_edited: bool,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), edited: Vec::new() }
    }
}

impl<K: Copy + Ord, V> Tracked<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.entries.get(&key).map(|entry| &entry.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.entries.iter().map(|(&key, entry)| (key, &entry.value))
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.entries.insert(key, Entry { value, is_edited: true });
        self.edited.push(key);
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.entries.remove(&key).map(|entry| entry.value)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(K, &V) -> bool) {
        self.entries.retain(|&key, entry| keep(key, &entry.value));
    }

    pub fn edit(&mut self, key: K) -> Option<&mut V> {
        let entry = self.entries.get_mut(&key)?;
        if !std::mem::replace(&mut entry.is_edited, true) {
            self.edited.push(key);
        }
        Some(&mut entry.value)
    }

    pub fn edit_all(&mut self, mut edit: impl FnMut(&mut V)) {
        for (&key, entry) in &mut self.entries {
            if !std::mem::replace(&mut entry.is_edited, true) {
                self.edited.push(key);
            }
            edit(&mut entry.value);
        }
    }

    /// For acting on an entry's edits, which must not count as another edit.
    pub fn act_on(&mut self, key: K) -> Option<&mut V> {
        self.entries.get_mut(&key).map(|entry| &mut entry.value)
    }

    pub fn has_edits(&self) -> bool {
        !self.edited.is_empty()
    }

    pub fn edited(&self) -> impl Iterator<Item = &V> {
        self.edited.iter().filter_map(|&key| self.get(key))
    }

    /// The keys that were edited since the last call, in order.
    pub fn take_edited(&mut self) -> Vec<K> {
        let mut keys = std::mem::take(&mut self.edited);
        keys.retain(|key| {
            self.entries.get_mut(key).is_some_and(|entry| std::mem::take(&mut entry.is_edited))
        });
        keys.sort_unstable();
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_edited_entry_is_named_once_unless_it_is_gone() {
        let mut map = Tracked::default();
        (1..=4).for_each(|key| map.insert(key, ()));
        assert_eq!(map.take_edited(), [1, 2, 3, 4]);

        for key in [4, 2, 4, 3] {
            map.edit(key);
        }
        map.act_on(1);
        map.remove(3);
        map.insert(2, ());
        assert_eq!(map.take_edited(), [2, 4]);
        assert!(!map.has_edits());
    }
}
