//! The one place that knows bincode. bincode does not describe itself, so whatever travels or is
//! stored is a frozen type with a version beside it, and enum variants are only ever added at the end.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::v1::{Freeze, ThawError};
use crate::{Message, limits};

/// The version that leads every message. A connection may agree on a later one: see [`crate::frame`].
pub const PROTOCOL_VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("the message is {0} bytes, over the limit of {limit}", limit = limits::MESSAGE_BYTES)]
    Oversized(usize),
    #[error(
        "the message has protocol version {0} and this node speaks {PROTOCOL_VERSION}; \
         upgrade the node with the lower one"
    )]
    Version(u8),
    #[error("malformed data: {0}")]
    Malformed(String),
}

impl From<ThawError> for CodecError {
    fn from(error: ThawError) -> Self {
        Self::Malformed(error.to_string())
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Room for most values, which spares a handful of reallocations.
    let mut bytes = Vec::with_capacity(256);
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .expect("Potluck's types have a known length, and a Vec takes any");
    bytes
}

/// A short hash of a value, the same on every node.
pub fn digest(value: &impl Serialize) -> u64 {
    let crate::Hash(hash) = crate::Hash::of(&encode(value));
    u64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}

/// With integers at their full width, so it bounds both a value's bytes and what decoding it counts.
pub fn widest_size(value: &impl Serialize) -> usize {
    let mut size = bincode::enc::write::SizeWriter::default();
    let config = bincode::config::standard().with_fixed_int_encoding();
    bincode::serde::encode_into_writer(value, &mut size, config).map_or(usize::MAX, |()| size.bytes_written)
}

/// Decodes what this node or its owner's CLI wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    decode_within::<T, { limits::LOCAL_FRAME_BYTES }>(bytes)
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, CodecError> {
    match bincode::serde::decode_from_slice(bytes, bincode::config::standard().with_limit::<LIMIT>()) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(CodecError::Malformed(format!("{} bytes too many", bytes.len() - used))),
        Err(error) => Err(CodecError::Malformed(error.to_string())),
    }
}

pub(crate) fn decode_untrusted<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    decode_within::<T, { limits::DECODED_MESSAGE_BYTES }>(bytes)
}

/// Decodes a value from a peer, and leaves whatever follows it.
pub(crate) fn decode_beginning<T: DeserializeOwned>(mut bytes: impl Read) -> Result<T, CodecError> {
    let config = bincode::config::standard().with_limit::<{ limits::DECODED_MESSAGE_BYTES }>();
    bincode::serde::decode_from_std_read(&mut bytes, config)
        .map_err(|error| CodecError::Malformed(error.to_string()))
}

/// Encodes something for another node: the protocol version, then the value.
pub fn encode_for_peer(value: &impl Serialize) -> Result<Vec<u8>, CodecError> {
    let bytes = encode(&(PROTOCOL_VERSION, value));
    if bytes.len() > limits::MESSAGE_BYTES { Err(CodecError::Oversized(bytes.len())) } else { Ok(bytes) }
}

pub fn decode_from_peer<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    match bytes {
        _ if bytes.len() > limits::MESSAGE_BYTES => Err(CodecError::Oversized(bytes.len())),
        [PROTOCOL_VERSION, value @ ..] => decode_untrusted(value),
        [version, ..] => Err(CodecError::Version(*version)),
        [] => Err(CodecError::Malformed("the message is empty".into())),
    }
}

/// Encodes a live value for another node, in its frozen form.
pub fn encode_frozen(value: &impl Freeze) -> Result<Vec<u8>, CodecError> {
    encode_for_peer(&value.freeze())
}

pub fn decode_frozen<T: Freeze>(bytes: &[u8]) -> Result<T, CodecError> {
    Ok(T::thaw(decode_from_peer(bytes)?)?)
}

pub fn decode_message(bytes: &[u8]) -> Result<Message, CodecError> {
    decode_frozen(bytes)
}

/// A frame for a local socket or pipe: a big-endian 32-bit length, then the value.
pub fn frame(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = encode(&([0u8; 4], value));
    let length = frame_length(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

pub fn write_frame(writer: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    writer.write_all(&frame(value)?)
}

pub fn read_frame<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut bytes = vec![0; frame_length(u32::from_be_bytes(length) as usize)?];
    reader.read_exact(&mut bytes)?;
    decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

fn frame_length(length: usize) -> io::Result<usize> {
    if length <= limits::LOCAL_FRAME_BYTES {
        return Ok(length);
    }
    let cause = format!("{length} bytes are over the limit of {}", limits::LOCAL_FRAME_BYTES);
    Err(io::Error::new(io::ErrorKind::InvalidData, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_says_which_node_to_upgrade() {
        let error = decode_message(&[9, 0, 0]).unwrap_err().to_string();
        assert!(error.contains("version 9") && error.contains("upgrade"), "{error}");
    }

    #[test]
    fn a_huge_claimed_length_is_refused_before_it_is_allocated() {
        let claim = encode_for_peer(&(1u64 << 40)).unwrap();
        assert!(matches!(decode_from_peer::<String>(&claim), Err(CodecError::Malformed(_))));
    }

    #[test]
    fn oversized_and_overlong_messages_are_refused() {
        assert!(matches!(encode_for_peer(&"x".repeat(limits::MESSAGE_BYTES)), Err(CodecError::Oversized(_))));
        assert!(matches!(decode_from_peer::<u8>(&[PROTOCOL_VERSION, 1, 2]), Err(CodecError::Malformed(_))));
    }

    #[test]
    fn a_frame_reads_back() {
        let frame = frame(&("ada", 7u64)).unwrap();
        assert_eq!(read_frame::<(String, u64)>(&mut &frame[..]).unwrap(), ("ada".into(), 7));
    }
}
