//! Turns a stream of bytes into a result's content: inline while small, then in the file store.

use std::io::{self, Write};

use bstr::BString;
use potluck_proto::{Content, limits};

use super::paths::cannot;
use crate::blobs::{BlobStore, BlobWriter};

pub struct Capture<'a> {
    blobs: &'a BlobStore,
    inline_limit: usize,
    /// All of the bytes, or the first of them once they have spilled.
    inline: Vec<u8>,
    spilled: Option<BlobWriter>,
}

impl<'a> Capture<'a> {
    pub fn new(blobs: &'a BlobStore, inline_limit: usize) -> Self {
        Self { blobs, inline_limit, inline: Vec::new(), spilled: None }
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.store(bytes).map_err(cannot("store a task's output in", self.blobs.folder()))
    }

    fn store(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.spilled {
            Some(writer) => writer.write_all(bytes),
            None if self.inline.len() + bytes.len() <= self.inline_limit => self.inline.write_all(bytes),
            None => {
                let writer = self.spilled.insert(self.blobs.writer()?);
                writer.write_all(&self.inline)?;
                self.inline.extend(&bytes[..self.inline_limit - self.inline.len()]);
                writer.write_all(bytes)
            }
        }
    }

    /// Some of what has come after the first `from` bytes. Nothing if it cannot be read just now.
    pub fn peek(&self, from: u64) -> BString {
        let Some(writer) = &self.spilled else {
            return self.inline.iter().skip(from as usize).take(limits::TAIL_BYTES).copied().collect();
        };
        let mut bytes = vec![0; limits::TAIL_BYTES];
        let length = writer.read_at(&mut bytes, from).unwrap_or(0);
        bytes[..length].into()
    }

    /// Keeps only the beginning.
    pub fn cut_short(&mut self) {
        self.spilled = None;
    }

    pub fn clear(&mut self) {
        (self.spilled, self.inline) = Default::default();
    }

    pub fn finish(self) -> io::Result<Content> {
        let Some(writer) = self.spilled else { return Ok(Content::Inline(self.inline.into())) };
        writer.finish().map(Content::Stored).map_err(cannot("store a task's output in", self.blobs.folder()))
    }
}
