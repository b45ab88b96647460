//! What can be wrong with a trace or a list of machines, and how either is read.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use potluck_proto::limits;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("{0}")]
    Whole(String),
}

const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Calls `take` with each line of a plain or gzipped file. What it returns is the line's fault.
pub fn each_line(
    file: impl Read,
    mut take: impl FnMut(&str) -> Result<(), String>,
) -> Result<(), InputError> {
    let mut file = BufReader::new(file);
    let mut text: Box<dyn BufRead> = match file.fill_buf()?.starts_with(GZIP) {
        true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        false => Box::new(file),
    };
    let (mut bytes, mut total) = (Vec::new(), 0);
    for line in 1.. {
        bytes.clear();
        let length = text.by_ref().take(limits::SIM_LINE_BYTES + 1).read_until(b'\n', &mut bytes)? as u64;
        total += length;
        let outcome = if length == 0 {
            break;
        } else if bytes.contains(&0) {
            Err("it is not UTF-8 text; save it as UTF-8, plain or gzipped".into())
        } else if length > limits::SIM_LINE_BYTES {
            Err(format!(
                "it is over the limit of {} bytes; lines must end in LF or CRLF",
                limits::SIM_LINE_BYTES
            ))
        } else if total > limits::SIM_INPUT_BYTES {
            Err(format!("the file is over the limit of {} bytes", limits::SIM_INPUT_BYTES))
        } else {
            let text = String::from_utf8_lossy(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes));
            text.trim_end_matches(['\r', '\n']).split('\r').try_for_each(&mut take)
        };
        outcome.map_err(|cause| InputError::Line { line, cause })?;
    }
    Ok(())
}
